//! `stackhand dev`, `dispatcher` and `worker`

use std::process::ExitCode;

use anyhow::Result;

use super::Context;
use crate::fleet::{Fleet, default_queue};
use crate::signals::Signals;
use crate::telemetry::{self, Level};

pub(super) enum Role {
    Dispatcher,
    Worker,
    Both,
}

pub(super) async fn run(role: Role, context: Context) -> Result<ExitCode> {
    let mut config = context.config()?;
    telemetry::start(&config, Level::Info)?;
    let mut signals = Signals::new()?;
    let fleet = match role {
        Role::Dispatcher => Fleet::dispatcher(&config)?,
        Role::Worker => Fleet::worker(&config, context.routes)?,
        Role::Both => {
            if config.worker.queues.is_empty() {
                config.worker.queues.push(default_queue());
            }
            Fleet::embedded(config, context.routes).await?
        }
    };
    signals.next().await;
    tracing::info!("stopping; a second signal hands running work back at once");
    fleet.stop(signals.next()).await;
    Ok(ExitCode::SUCCESS)
}
