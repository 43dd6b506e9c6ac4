//! `/v1/responses`: the presigned URL. Its signature stands in for a bearer token.

use axum::Json;
use axum::body::Body;
use axum::extract::{RawQuery, State};
use serde::Serialize;
use stackhand_protocol::{MAX_REPLY_BYTES, Status, Timestamp};
use tracing::Instrument;

use super::{Id, bodies, read_body};
use crate::dispatcher::operation_span;
use crate::{Dispatcher, Problem, metrics};

#[derive(Serialize, utoipa::ToSchema)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Receipt {
    request_id: String,
    #[schema(value_type = bodies::ReplyStatus)]
    status: Status,
}

/// Reply to a request
///
/// Use the request's ResponseURL exactly as it was given. The first valid reply wins.
#[utoipa::path(method(put, post), path = "/v1/responses/{id}", tag = "responses",
    params(("id" = String, Path), ("expires" = String, Query), ("signature" = String, Query)),
    request_body = bodies::Reply,
    responses((status = OK, description = "The reply is the outcome", body = Receipt)))]
pub(super) async fn take(
    State(dispatcher): State<Dispatcher>,
    Id(id): Id,
    RawQuery(query): RawQuery,
    body: Body,
) -> Result<Json<Receipt>, Problem> {
    let signer = &dispatcher.0.signer;
    let request_id =
        signer.verify(&id, &query.unwrap_or_default(), Timestamp::now()).inspect_err(note_refusal)?;
    let correlate = async {
        let body = read_body(body, MAX_REPLY_BYTES, "the size of a reply").await;
        async { dispatcher.correlate(&request_id, body?).await }.await.inspect_err(note_refusal)
    };
    let status = correlate.instrument(operation_span(&request_id)).await?;
    Ok(Json(Receipt { request_id, status }))
}

fn note_refusal(problem: &Problem) {
    if problem.code.status.is_client_error() {
        metrics::response_refused(problem.code);
        tracing::warn!(code = problem.code.name, detail = problem.detail, "refused a reply");
    }
}
