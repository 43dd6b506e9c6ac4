//! Tells the calls of our stacks from anyone else's.

use axum::http::HeaderMap;
use axum::http::header::ORIGIN;
use stackhand_protocol::settings::Secret;
use stackhand_protocol::{Object, Timestamp};
use stackhand_transport::web::{HttpConfig, SIGNATURE_FIELD};
use url::Url;

use super::refusal::Refusal;
use crate::settings::{Endpoint, Settings};

pub(super) struct Guard {
    config: HttpConfig,
    sign_keys: Vec<Secret>,
    pub(super) url: Url,
    /// It asks for neither a signature nor a header, and so listens on loopback.
    is_open: bool,
}

impl Guard {
    pub(super) fn new(settings: &Endpoint, worker: &Settings) -> Result<Self, String> {
        let is_open = settings.sign_keys.is_empty() && settings.headers.is_empty();
        if let Some(address) = worker.listen.filter(|address| is_open && !address.ip().is_loopback()) {
            return Err(format!(
                "anyone who can reach {address} could run handlers; set `sign_keys` or `headers`"
            ));
        }
        // An unset variable in a templated file must not open the endpoint.
        if settings.sign_keys.iter().any(|key| key.expose().trim().is_empty()) {
            return Err("`sign_keys` has an empty key".into());
        }
        if let Some((name, _)) = settings.headers.iter().find(|(_, value)| value.expose().trim().is_empty()) {
            return Err(format!("`headers.{name}` is empty"));
        }
        let headers: Object =
            settings.headers.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect();
        let mut fields = Object::from_iter([("Headers".to_owned(), headers.into())]);
        fields.extend(settings.content_type.clone().map(|text| ("ContentType".to_owned(), text.into())));
        let config = HttpConfig::parse(&fields).map_err(|error| error.to_string())?;
        Ok(Self { config, sign_keys: settings.sign_keys.clone(), url: settings.web()?.url.clone(), is_open })
    }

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
