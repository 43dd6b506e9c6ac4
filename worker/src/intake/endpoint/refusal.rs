use axum::Json;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// Why a call was neither accepted nor answered.
#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("{0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Invalid(String),
    #[error("the request is over the limit of {0} bytes (limits.request_size)")]
    TooLarge(usize),
    /// The queue will not take the request, however often it is offered.
    #[error("{0}")]
    NotQueued(String),
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub(super) const CODES: [&str; 5] =
        ["unauthenticated", "invalid", "too_large", "not_queued", "unavailable"];

    pub(super) fn stopping() -> Self {
        Self::Unavailable("the worker is stopping".into())
    }

    pub(super) fn code(&self) -> &'static str {
        self.kind().0
    }

    fn kind(&self) -> (&'static str, StatusCode) {
        match self {
            Self::Unauthenticated(_) => ("unauthenticated", StatusCode::FORBIDDEN),
            Self::Invalid(_) => ("invalid", StatusCode::BAD_REQUEST),
            Self::TooLarge(_) => ("too_large", StatusCode::PAYLOAD_TOO_LARGE),
            Self::NotQueued(_) => ("not_queued", StatusCode::FAILED_DEPENDENCY),
            // Not 503: this is the one status after which ROS is known to call again.
            Self::Unavailable(_) => ("unavailable", StatusCode::INTERNAL_SERVER_ERROR),
        }
    }
}

impl From<stackhand_store::Error> for Refusal {
    fn from(error: stackhand_store::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let (code, status) = self.kind();
        let problem = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": self.to_string(),
        });
        (status, [(CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
    }
}
