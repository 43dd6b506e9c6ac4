use std::collections::BTreeMap;

use serde::Deserialize;
use stackhand_protocol::settings::{self, Secret};
use stackhand_protocol::token::Web;
use stackhand_protocol::{Object, ServiceToken};
use stackhand_transport::web::HttpConfig;

use super::guard::Guard;

/// What `worker.listen` serves besides.
const TAKEN_PATHS: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

/// One `[[worker.endpoint]]` block.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// As templates spell it. Its URL is signed, and a call does not show whether it is `sync`.
    token: ServiceToken,
    /// Any one will do, since a stack keeps its old key until it is updated.
    #[serde(default, deserialize_with = "settings::list")]
    sign_keys: Vec<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    content_type: Option<String>,
    /// One of `worker.queues`, by default the first.
    queue: Option<ServiceToken>,
}

impl Settings {
    pub(super) fn web(&self) -> Result<&Web, String> {
        match &self.token {
            ServiceToken::Web(web) if TAKEN_PATHS.contains(&web.url.path()) => {
                Err(format!("the path {} is taken; give `token` another", web.url.path()))
            }
            ServiceToken::Web(web) => Ok(web),
            other => {
                Err(format!("`token` must be a web token, such as \"web:https://HOST/PATH\", not {other}"))
            }
        }
    }

    pub(super) fn queue_index(&self, worker: &crate::Settings) -> Result<usize, String> {
        let Some(wanted) = &self.queue else { return Ok(0) };
        (worker.queues.iter().position(|entry| entry.queue == *wanted))
            .ok_or_else(|| format!("`queue` must be one of worker.queues, and {wanted} is not"))
    }

    pub(super) fn guard(&self, worker: &crate::Settings) -> Result<Guard, String> {
        let is_open = self.sign_keys.is_empty() && self.headers.is_empty();
        if let Some(address) = worker.listen.filter(|address| is_open && !address.ip().is_loopback()) {
            return Err(format!(
                "anyone who can reach {address} could run handlers; set `sign_keys` or `headers`"
            ));
        }
        // An unset variable in a templated file must not open the endpoint.
        if self.sign_keys.iter().any(|key| key.expose().trim().is_empty()) {
            return Err("`sign_keys` has an empty key".into());
        }
        if let Some((name, _)) = self.headers.iter().find(|(_, value)| value.expose().trim().is_empty()) {
            return Err(format!("`headers.{name}` is empty"));
        }
        let headers: Object =
            self.headers.iter().map(|(name, value)| (name.clone(), value.expose().into())).collect();
        let mut fields = Object::from_iter([("Headers".to_owned(), headers.into())]);
        fields.extend(self.content_type.clone().map(|text| ("ContentType".to_owned(), text.into())));
        let config = HttpConfig::parse(&fields).map_err(|error| error.to_string())?;
        Ok(Guard { config, sign_keys: self.sign_keys.clone(), url: self.web()?.url.clone(), is_open })
    }
}
