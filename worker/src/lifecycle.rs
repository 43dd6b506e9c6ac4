//! How a worker's tasks are counted and stopped.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub(crate) struct Lifecycle {
    /// One task for each request in hand.
    pub(crate) jobs: TaskTracker,
    /// Take no new work.
    pub(crate) draining: CancellationToken,
    /// Hand back what is not done.
    pub(crate) halting: CancellationToken,
}

/// Puts the RequestId on every line that is logged within, whatever the log level.
pub(crate) fn request_span(request_id: &str) -> tracing::Span {
    tracing::error_span!("request", RequestId = request_id)
}
