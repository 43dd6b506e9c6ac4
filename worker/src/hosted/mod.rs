//! Runs the code that templates and the registry put in the store.

mod deploy;
mod function;
mod loaded;
mod oss;
mod registered;
mod timed;

use futures::future::BoxFuture;
use serde_json::Value;
use stackhand_protocol::{Limits, Outcome};
use stackhand_store::Store;
use stackhand_store::stacks::{Target, package};
use tempfile::TempDir;

use self::loaded::Loaded;
use crate::{Call, HandlerResult};

pub(crate) struct Hosted {
    store: Option<Store>,
    limits: Limits,
    is_enabled: bool,
    loaded: Loaded,
}

/// Why hosted code could not be reached.
struct Failure {
    reason: String,
    retry: bool,
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self { reason, retry: false }
    }
}

impl From<&str> for Failure {
    fn from(reason: &str) -> Self {
        reason.to_owned().into()
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self { reason: format!("Cannot write the code to a temporary folder: {error}"), retry: true }
    }
}

impl From<stackhand_store::Error> for Failure {
    fn from(error: stackhand_store::Error) -> Self {
        Self { retry: matches!(error, stackhand_store::Error::Unavailable(_)), reason: error.to_string() }
    }
}

impl Hosted {
    pub(crate) fn new(store: Option<Store>, limits: Limits, is_enabled: bool) -> Self {
        Self { store, limits, is_enabled, loaded: Loaded::default() }
    }

    /// Asked before any configured handler. `None` leaves the call to that one.
    pub(crate) fn handle<'a>(&'a self, call: &'a Call) -> Option<BoxFuture<'a, HandlerResult>> {
        Some(Box::pin(self.run_target(call, call.field(Target::FIELD)?)))
    }

    async fn run_target(&self, call: &Call, target: &Value) -> HandlerResult {
        let ended = match serde_json::from_value(target.clone()) {
            Ok(Target::Deployment { region, account }) => self.deploy(call, &region, &account).await,
            Ok(Target::Function { arn, stack_id, queued_at }) => {
                self.invoke(call, &arn, &stack_id, queued_at).await
            }
            Ok(Target::Read { physical_id, ignore }) => self.read(call, &physical_id, &ignore).await,
            Ok(Target::Provider) => match self.provider(call).await {
                Ok(code) => return code.handler.handle(call).await,
                Err(failure) => Err(failure),
            },
            Err(_) => Err(format!("This worker is too old for the request's {}", Target::FIELD).into()),
        };
        Ok(ended.unwrap_or_else(|Failure { reason, retry }| Outcome::Failed {
            reason,
            physical_id: None,
            retry,
        }))
    }

    pub(crate) async fn shutdown(&self) {
        self.loaded.retire_all().await;
    }

    fn store(&self) -> Result<&Store, Failure> {
        Ok(self
            .store
            .as_ref()
            .ok_or("A worker needs the dispatcher's [store] to host functions and types")?)
    }

    fn check_enabled(&self) -> Result<(), Failure> {
        let off = "This worker runs no code from templates or packages (worker.run_hosted_code)";
        if self.is_enabled { Ok(()) } else { Err(off.into()) }
    }

    async fn unpack(&self, id: &str, is_provider: bool) -> Result<TempDir, Failure> {
        let zip = self.store()?.package(id).await?.ok_or("The code is no longer in the store")?;
        let (folder, limit) = (tempfile::tempdir()?, self.limits.package_size);
        let unpack = move || {
            let code = if is_provider { package::provider_code(&zip, limit)? } else { (&zip).into() };
            package::unpack(&code, folder.path(), limit).map(|()| folder)
        };
        Ok(blocking(unpack).await.map_err(|why| format!("The code is refused: {why}"))?)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}
