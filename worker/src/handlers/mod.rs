//! The handlers that configuration can name.

mod exec;
mod process;
mod result;
mod settings;
mod transcript;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use stackhand_protocol::{Limits, Outcome};

pub use self::settings::{Kind, Settings, Style};
use crate::{Call, Handler, HandlerResult, Route};

/// Checks a block and makes its route. `base` is the folder of the configuration file.
///
/// Nothing is started here, so a program or module that is missing fails its requests, not the worker.
pub fn build(settings: &Settings, base: &Path, limits: &Limits) -> Result<Route, String> {
    settings.check()?;
    let base = std::path::absolute(base.join(".")).map_err(|error| error.to_string())?;
    let handler = match settings.kind {
        Kind::Exec => {
            exec::Exec { program: process::Program::configured(settings, &base, ""), limits: *limits }
        }
        kind => return Err(format!("kind \"{kind}\" is not supported")),
    };
    let mut route = Route::new(&settings.resource_type, Arc::new(handler));
    route.timeout = settings.timeout;
    route.deadline = settings.deadline;
    route.concurrency = settings.concurrency;
    Ok(route)
}

/// The routes that every worker has, after the configured ones.
pub fn built_in() -> Vec<Route> {
    vec![Route::new("Custom::Echo", Arc::new(Echo))]
}

/// Answers with the request's properties, which shows that a fleet works before it has a handler.
struct Echo;

#[async_trait]
impl Handler for Echo {
    async fn handle(&self, call: &Call) -> HandlerResult {
        Ok(Outcome::Done { physical_id: None, data: call.properties().clone(), no_echo: false })
    }
}
