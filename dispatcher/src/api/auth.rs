//! Who may call the API.

use std::net::IpAddr;

use aws_lc_rs::{constant_time, digest};
use axum::extract::{Query, Request, State};
use axum::http::header::{AUTHORIZATION, CACHE_CONTROL, HOST, HeaderName, ORIGIN, X_CONTENT_TYPE_OPTIONS};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, Uri};
use axum::middleware::Next;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use serde::Serialize;
use stackhand_protocol::settings::Secret;
use utoipa::ToSchema;

use crate::{Code, Dispatcher, Problem};

const SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

/// An authorised caller, as a request extension.
#[derive(Debug, Clone, Serialize, ToSchema)]
#[serde(rename_all = "PascalCase")]
pub struct Caller {
    /// For timelines. It tells tokens apart without giving one away.
    pub name: String,
    /// Whether it may neither act nor see secrets.
    pub read_only: bool,
}

pub(super) async fn guard(
    State(dispatcher): State<Dispatcher>,
    mut request: Request,
    next: Next,
) -> Result<impl IntoResponse, Problem> {
    let caller = if dispatcher.0.settings.api_tokens.is_empty() {
        local_caller(&dispatcher, request.headers())?
    } else {
        bearer(&dispatcher, request.headers())?
    };
    let reveals = asks_to_reveal(request.uri());
    if caller.read_only && (request.method() != Method::GET || reveals) {
        return Err(Code::READ_ONLY.because("this token is read-only: it can neither act nor reveal secrets"));
    }
    if reveals {
        tracing::info!(caller = caller.name, path = request.uri().path(), "secrets were asked for");
    }
    request.extensions_mut().insert(caller);
    Ok(([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], next.run(request).await))
}

/// Whether the query asks for secrets. It is decoded as the routes do, and any value but `false` counts.
fn asks_to_reveal(uri: &Uri) -> bool {
    let Ok(Query(pairs)) = Query::<Vec<(String, String)>>::try_from_uri(uri) else { return true };
    pairs.iter().any(|(name, value)| name.eq_ignore_ascii_case("reveal") && value != "false")
}

/// Show who the token stands for, and what it may do
#[utoipa::path(get, path = "/v1/caller", tag = "fleet", operation_id = "getCaller",
    responses((status = OK, description = "The caller", body = Caller)))]
pub(super) async fn whoami(Extension(caller): Extension<Caller>) -> Json<Caller> {
    Json(caller)
}

fn bearer(dispatcher: &Dispatcher, headers: &HeaderMap) -> Result<Caller, Problem> {
    let presented = header(headers, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| Code::UNAUTHORIZED.because("send an API token, as `Authorization: Bearer TOKEN`"))?;
    // Hashes have one length, so the comparison gives away neither content nor length.
    let hash = |token: &str| digest::digest(&digest::SHA256, token.as_bytes());
    let presented = hash(presented.1.trim());
    let is_presented = |token: &Secret| {
        constant_time::verify_slices_are_equal(hash(token.expose()).as_ref(), presented.as_ref()).is_ok()
    };
    let among = |key: &str, tokens: &[Secret], read_only| {
        tokens
            .iter()
            .position(is_presented)
            .map(|index| Caller { name: format!("{key}[{index}]"), read_only })
    };
    let settings = &dispatcher.0.settings;
    among("api_tokens", &settings.api_tokens, false)
        .or_else(|| among("read_only_tokens", &settings.read_only_tokens, true))
        .ok_or_else(|| Code::UNAUTHORIZED.because("the API token is not among dispatcher.api_tokens"))
}

/// Loopback keeps other machines out, but not other sites' pages in this machine's browser.
/// Those give themselves away by `Origin` or `Sec-Fetch-Site`, or by `Host` if they point their own
/// name at loopback.
fn local_caller(dispatcher: &Dispatcher, headers: &HeaderMap) -> Result<Caller, Problem> {
    let host = header(headers, HOST).unwrap_or("localhost");
    let is_ours = |name: &str| {
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || dispatcher.0.signer.public_base.join("/").host_str() == Some(name)
    };
    let is_known_host = host.parse::<Authority>().is_ok_and(|authority| is_ours(authority.host()));
    let is_same_origin = header(headers, ORIGIN)
        .is_none_or(|origin| origin.split_once("://").is_some_and(|(_, from)| from == host));
    let is_own_page =
        header(headers, SEC_FETCH_SITE).is_none_or(|site| matches!(site, "same-origin" | "none"));
    if is_known_host && is_same_origin && is_own_page {
        return Ok(Caller { name: "local".to_owned(), read_only: false });
    }
    Err(Code::FORBIDDEN
        .because("without dispatcher.api_tokens, calls from another origin or host name are refused"))
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
