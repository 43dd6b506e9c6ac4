use std::collections::BTreeMap;

use serde::Deserialize;
use stackhand_protocol::ServiceToken;
use stackhand_protocol::settings::{self, Secret};
use stackhand_protocol::token::Web;

/// What `worker.listen` serves besides.
const TAKEN_PATHS: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

/// One `[[worker.endpoint]]` block.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Endpoint {
    /// As templates spell it. Its URL is signed, and a call does not show whether it is `sync`.
    token: ServiceToken,
    /// Any one will do, since a stack keeps its old key until it is updated.
    #[serde(default, deserialize_with = "settings::list")]
    pub(crate) sign_keys: Vec<Secret>,
    #[serde(default)]
    pub(crate) headers: BTreeMap<String, Secret>,
    pub(crate) content_type: Option<String>,
    /// One of `worker.queues`, by default the first.
    queue: Option<ServiceToken>,
}

impl Endpoint {
    pub(crate) fn web(&self) -> Result<&Web, String> {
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

    pub(crate) fn queue_index(&self, worker: &super::Settings) -> Result<usize, String> {
        let Some(wanted) = &self.queue else { return Ok(0) };
        (worker.queues.iter().position(|entry| entry.queue == *wanted))
            .ok_or_else(|| format!("`queue` must be one of worker.queues, and {wanted} is not"))
    }
}
