//! What all of a worker's tasks share.

use std::sync::Arc;

use stackhand_handlers::{Address, Route, Router};
use stackhand_protocol::Limits;
use stackhand_store::Store;
use stackhand_store::ledger::Ledger;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::Settings;
use crate::call_limit::{CallLimits, Reservation};
use crate::replier::Replier;

pub(crate) struct Context {
    /// As timelines show it.
    pub(crate) name: Arc<str>,
    pub(crate) settings: Settings,
    pub(crate) limits: Limits,
    /// The tokens of `settings.queues`.
    pub(crate) queues: Vec<String>,
    pub(crate) store: Option<Store>,
    pub(crate) ledger: Ledger,
    pub(crate) ledger_health: watch::Sender<Result<(), stackhand_store::Error>>,
    pub(crate) router: Router,
    pub(crate) call_limits: CallLimits,
    pub(crate) replier: Replier,
    /// One for each request that is being run or answered.
    pub(crate) slots: Arc<Semaphore>,
    /// One for each message that is not settled, also while it waits without a slot.
    pub(crate) held_messages: Arc<Semaphore>,
    /// The one place for a request that may be killing workers.
    pub(crate) isolation: Arc<Semaphore>,
    /// A handler with a limit has ended a call.
    pub(crate) handler_freed: Notify,
    pub(crate) jobs: TaskTracker,
    /// Take no new work.
    pub(crate) draining: CancellationToken,
    /// Hand back what is not done.
    pub(crate) halting: CancellationToken,
}

impl Context {
    /// A crash costs every claimed request an attempt, so claiming ahead takes attempts to spare.
    pub(crate) fn reserve_call(&self, address: &Address, route: &Route) -> Option<Reservation> {
        self.call_limits.of(address, route).reserve(self.settings.max_attempts > 2)
    }

    pub(crate) fn note_ledger_health(&self, health: Result<(), stackhand_store::Error>) {
        self.ledger_health.send_if_modified(|known| {
            let has_flipped = known.is_ok() != health.is_ok();
            match &health {
                Err(error) if *known != health => {
                    tracing::error!(%error, "taking no work until the store is back")
                }
                Ok(()) if has_flipped && self.store.is_some() => tracing::info!("the store is reachable"),
                _ => {}
            }
            *known = health;
            has_flipped
        });
    }
}

/// Puts the RequestId on every line that is logged within, whatever the log level.
pub(crate) fn request_span(request_id: &str) -> tracing::Span {
    tracing::error_span!("request", RequestId = request_id)
}
