//! What calls to MNS, Function Compute, OSS and STS have in common: the exchange, and its errors.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use stackhand_protocol::redact::{self, MASK};

use crate::Error;
use crate::web::http::{cause, is_transient, read_body};

/// For one call, on top of any long poll.
pub(super) const TIMEOUT: Duration = Duration::from_secs(8);
/// Sixteen messages of 64 KiB, with every character escaped.
const MAX_RESPONSE_BYTES: usize = 8 << 20;
const MAX_QUOTED_CHARS: usize = 300;

/// `what` names the operation and its resource, and starts each error.
pub(super) async fn send(what: &str, request: RequestBuilder) -> Result<(StatusCode, Bytes), Error> {
    let (status, body) = send_within(what, request, MAX_RESPONSE_BYTES).await?;
    Ok((status, body.ok_or_else(|| unreadable(what))?))
}

/// Like [`send`], with no body if that is larger than `limit` bytes.
pub(super) async fn send_within(
    what: &str,
    request: RequestBuilder,
    limit: usize,
) -> Result<(StatusCode, Option<Bytes>), Error> {
    let failed = |error: reqwest::Error| match error.url().map(|url| url.origin().ascii_serialization()) {
        _ if error.is_builder() => {
            Error::Refused(format!("{what}: bad credential or name: {}", cause(error)))
        }
        Some(origin) => Error::Unavailable(format!("{what}: no answer from {origin}: {}", cause(error))),
        None => Error::Unavailable(format!("{what}: the answer broke off: {}", cause(error))),
    };
    let response = request.send().await.map_err(failed)?;
    Ok((response.status(), read_body(response, limit).await.map_err(failed)?))
}

pub(super) fn unreadable(what: &str) -> Error {
    Error::Unavailable(format!("{what}: the answer is not in the service's format; check the endpoint"))
}

pub(super) fn iso_now() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now()).to_string()
}

/// An error as a service words it, in XML or JSON, for a whole call or one entry of a batch.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Fault {
    #[serde(alias = "ErrorCode")]
    pub(super) code: String,
    #[serde(alias = "ErrorMessage")]
    pub(super) message: String,
}

impl Fault {
    /// Whether the key itself is no good any more, as opposed to what it may do.
    pub(super) fn blames_key(&self) -> bool {
        ["SecurityToken", "InvalidAccessKey"].iter().any(|part| self.code.contains(part))
    }

    /// A service may quote the text that it signed, so `secrets` are taken out of its words.
    pub(super) fn error<'a>(
        &self,
        what: &str,
        status: StatusCode,
        secrets: impl IntoIterator<Item = &'a str>,
    ) -> Error {
        let secrets = secrets.into_iter().filter(|secret| !secret.is_empty());
        let said = secrets
            .fold(format!("{} {}", self.code, self.message), |text, secret| text.replace(secret, MASK));
        let said: String =
            redact::signatures(&redact::printable(&said)).chars().take(MAX_QUOTED_CHARS).collect();
        let text = format!("{what}: HTTP {} {said}", status.as_u16()).trim_end().to_owned() + self.hint();
        let busy = ["Throttling", "QpsLimitExceeded", "InternalError"]
            .iter()
            .any(|code| self.code.starts_with(code));
        if busy || is_transient(status) { Error::Unavailable(text) } else { Error::Refused(text) }
    }

    fn hint(&self) -> &'static str {
        match &*self.code {
            "SignatureDoesNotMatch" | "SignatureNotMatch" => " (check the access key secret)",
            "AccessDenied" => " (check the RAM policy)",
            "TimeExpired" | "RequestTimeTooSkewed" => " (check this host's clock)",
            _ => "",
        }
    }
}
