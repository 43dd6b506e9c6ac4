//! Who may call the API.

use std::net::IpAddr;

use aws_lc_rs::{constant_time, digest};
use axum::extract::{Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use axum::http::uri::Authority;
use axum::middleware::Next;
use axum::response::Response;

use crate::{Code, Dispatcher, Problem};

/// An authorised caller, as a request extension.
#[derive(Debug, Clone)]
pub struct Caller {
    /// For timelines. It tells tokens apart without giving one away.
    pub name: String,
}

pub(super) async fn guard(
    State(dispatcher): State<Dispatcher>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let caller = if dispatcher.0.settings.api_tokens.is_empty() {
        local_caller(&dispatcher, request.headers())?
    } else {
        bearer(&dispatcher, request.headers())?
    };
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

fn bearer(dispatcher: &Dispatcher, headers: &HeaderMap) -> Result<Caller, Problem> {
    let presented = header(headers, AUTHORIZATION)
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .ok_or_else(|| Code::UNAUTHORIZED.because("send an API token, as `Authorization: Bearer TOKEN`"))?;
    // Hashes have one length, so the comparison gives away neither content nor length.
    let hash = |token: &str| digest::digest(&digest::SHA256, token.as_bytes());
    let presented = hash(presented.1.trim());
    (dispatcher.0.settings.api_tokens.iter())
        .position(|token| {
            constant_time::verify_slices_are_equal(hash(token.expose()).as_ref(), presented.as_ref()).is_ok()
        })
        .map(|index| Caller { name: format!("api_tokens[{index}]") })
        .ok_or_else(|| Code::UNAUTHORIZED.because("the API token is not among dispatcher.api_tokens"))
}

/// Loopback keeps other machines out, but not other sites' pages in this machine's browser.
/// Those give themselves away by `Origin`, or by `Host` if they point their own name at loopback.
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
    if is_known_host && is_same_origin {
        return Ok(Caller { name: "local".to_owned() });
    }
    Err(Code::FORBIDDEN
        .because("without dispatcher.api_tokens, calls from another origin or host name are refused"))
}

fn header(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}
