//! The handlers that configuration can name.
//!
//! A block's kind picks a `runtime`, which runs a function in another process. Its `style` turns a call
//! into that function's event, and what comes back into an outcome.

mod bridge;
mod exec;
mod invoke_endpoint;
mod loopback;
mod process;
mod rehearsal;
mod result;
mod runtime;
mod scaffold;
mod schema;
mod settings;
mod stand_in;
mod style;
mod transcript;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use stackhand_protocol::{Limits, Outcome};

pub use self::bridge::{Bridge, Scripts};
pub use self::invoke_endpoint::serve_invoke;
pub use self::rehearsal::{Scenario, Step, rehearse};
pub use self::scaffold::scaffold;
pub use self::settings::{Kind, Settings, Style};
pub use self::style::{Page, Provider};
use crate::{Call, Handler, HandlerResult, Route};

/// Checks a block and makes its route. `base` is the folder of the configuration file.
///
/// Nothing is started here, so a program or module that is missing fails its requests, not the worker.
pub fn build(settings: &Settings, base: &Path, limits: &Limits) -> Result<Route, String> {
    if let (Some(scripts), Some(dir)) = (&settings.bridge, &settings.code) {
        return Ok(Route::new(&settings.resource_type, scripts.handler(base.join(dir), *limits)));
    }
    settings.check()?;
    let base = &absolute(base)?;
    let mut handler = match settings.kind {
        Kind::Exec => Arc::new(exec::Exec {
            program: process::Program::configured(settings, base, ""),
            limits: *limits,
        }),
        _ => style::build(settings, base, limits)?,
    };
    if let Some(file) = &settings.schema {
        handler = Arc::new(schema::Checked::new(&base.join(file), handler)?);
    }
    // A call that waited for a process would be using up its time.
    let places = runtime::pool_shape(settings).map(|(processes, each)| processes * each);
    let mut route = Route::new(&settings.resource_type, handler);
    route.timeout = settings.timeout;
    route.deadline = settings.deadline;
    route.concurrency = settings.concurrency.into_iter().chain(places).min();
    route.keeps_outputs = settings.style() == Style::Kyku;
    Ok(route)
}

/// A child starts in another folder, where a relative path would mean something else.
fn absolute(base: &Path) -> Result<PathBuf, String> {
    std::path::absolute(Path::new(".").join(base)).map_err(|error| error.to_string())
}

/// Nothing here leaves its data half changed, so a panic elsewhere need not spread.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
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
