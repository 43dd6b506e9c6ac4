//! Tells the calls of our stacks from anyone else's.

use axum::http::HeaderMap;
use axum::http::header::ORIGIN;
use stackhand_protocol::settings::Secret;
use stackhand_protocol::{Object, Timestamp};
use stackhand_transport::web::{HttpConfig, SIGNATURE_FIELD};
use url::Url;

use super::refusal::Refusal;

pub(super) struct Guard {
    pub(super) config: HttpConfig,
    pub(super) sign_keys: Vec<Secret>,
    pub(super) url: Url,
    /// It asks for neither a signature nor a header, and so listens on loopback.
    pub(super) is_open: bool,
}

impl Guard {
    pub(super) fn check_headers(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        // Any web page can make a browser post to loopback.
        if self.is_open && headers.contains_key(ORIGIN) {
            return Err(Refusal::Unauthenticated("calls from a browser are not taken".into()));
        }
        if !self.config.has_headers(headers) {
            return Err(Refusal::Unauthenticated(
                "a header of HttpConfig.Headers is missing or wrong".into(),
            ));
        }
        Ok(())
    }

    /// Also takes the signature out, since whoever sees it can repeat the call.
    pub(super) fn check_signature(&self, request: &mut Object) -> Result<(), Refusal> {
        if !self.sign_keys.is_empty() {
            (self.config.verify(&self.sign_keys, request, &self.url, Timestamp::now()))
                .map_err(|error| Refusal::Unauthenticated(error.to_string()))?;
        }
        request.shift_remove(SIGNATURE_FIELD);
        Ok(())
    }
}
