//! `/v1/responses`: the presigned URL. Its signature stands in for a bearer token.

use axum::Json;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use serde_json::{Value, json};
use stackhand_protocol::{MAX_REPLY_BYTES, Timestamp};
use tracing::Instrument;

use super::{Id, read_body};
use crate::dispatcher::request_span;
use crate::{Dispatcher, Problem, metrics};

pub(super) async fn take(
    State(dispatcher): State<Dispatcher>,
    Id(id): Id,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Json<Value>, Problem> {
    let signer = &dispatcher.0.signer;
    let request_id =
        signer.verify(&id, &query.unwrap_or_default(), Timestamp::now()).inspect_err(note_refusal)?;
    let correlate = async {
        let body = read_body(body, MAX_REPLY_BYTES, "the size of a reply").await;
        async { dispatcher.correlate(&request_id, body?).await }.await.inspect_err(note_refusal)
    };
    let status = correlate.instrument(request_span(&request_id)).await?;
    Ok(Json(json!({"RequestId": request_id, "Status": status})))
}

fn note_refusal(problem: &Problem) {
    if problem.code.status.is_client_error() {
        metrics::response_refused(problem.code);
        tracing::warn!(code = problem.code.name, detail = problem.detail, "refused a reply");
    }
}
