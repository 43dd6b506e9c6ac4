//! Why a submission or a wait fails. `problem.rs` gives each its code in the HTTP API.

use stackhand_protocol::InvalidRequest;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] InvalidRequest),
    #[error("an operation with this RequestId exists, with another body")]
    RequestIdReused,
    #[error("{limit} operations are pending, which is the limit (limits.pending_operations)")]
    TooManyPending { limit: usize },
    #[error("no request has this RequestId, or its retention time has passed")]
    NotFound,
    #[error("several requests have this RequestId; add their StackId")]
    AmbiguousRequestId,
    #[error(transparent)]
    Store(#[from] stackhand_store::Error),
    /// The task that was committing the operation ended early, so it may or may not be committed.
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
}

impl Error {
    /// Whether the same call may work later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::TooManyPending { .. } | Self::Interrupted(_) => true,
            Self::Store(error) => error.is_transient(),
            Self::Invalid(_) | Self::RequestIdReused | Self::NotFound | Self::AmbiguousRequestId => false,
        }
    }
}
