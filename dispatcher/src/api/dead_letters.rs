//! `/v1/dead-letters`

use axum::Json;
use axum::extract::State;
use serde::Deserialize;

use super::views::{DeadLetterList, DeadLetterView, Purged};
use super::{Id, Params, extract};
use crate::dead_letters::no_such_dead_letter;
use crate::{Dispatcher, Problem};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListParams {
    cursor: Option<String>,
    limit: Option<usize>,
}

/// A filter that was ignored would purge everything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoParams {}

pub(super) async fn list(
    State(dispatcher): State<Dispatcher>,
    Params(params): Params<ListParams>,
) -> Result<Json<DeadLetterList>, Problem> {
    let (cursor, limit) = extract::page(params.cursor.as_deref(), params.limit)?;
    let page = dispatcher.store().dead_letters(cursor.as_ref(), limit).await?;
    Ok(Json(DeadLetterList {
        dead_letters: page.items.into_iter().map(DeadLetterView::brief).collect(),
        next_cursor: page.next.map(|cursor| cursor.to_string()),
    }))
}

pub(super) async fn show(
    State(dispatcher): State<Dispatcher>,
    Id(id): Id,
) -> Result<Json<DeadLetterView>, Problem> {
    let (filed, body) = dispatcher.dead_letter(&id).await?;
    Ok(Json(DeadLetterView::detailed(filed, &body)))
}

pub(super) async fn redrive(
    State(dispatcher): State<Dispatcher>,
    Id(id): Id,
) -> Result<Json<DeadLetterView>, Problem> {
    Ok(Json(DeadLetterView::brief(dispatcher.redrive(&id).await?)))
}

pub(super) async fn purge(State(dispatcher): State<Dispatcher>, Id(id): Id) -> Result<Json<Purged>, Problem> {
    match dispatcher.store().purge_dead_letters(Some(&id)).await? {
        0 => Err(no_such_dead_letter()),
        purged => Ok(Json(Purged { purged })),
    }
}

pub(super) async fn purge_all(
    State(dispatcher): State<Dispatcher>,
    _: Params<NoParams>,
) -> Result<Json<Purged>, Problem> {
    Ok(Json(Purged { purged: dispatcher.store().purge_dead_letters(None).await? }))
}
