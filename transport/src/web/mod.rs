//! Web tokens: HTTP endpoints that take a request in a POST.

mod caller;
mod canonical;
mod config;
pub(crate) mod http;
mod signature;

use std::sync::Arc;

use serde::Deserialize;
use stackhand_protocol::{UrlPrefix, settings};

pub use config::HttpConfig;
pub use signature::{InvalidSignature, SIGNATURE_FIELD};

use crate::{Error, Publisher};

/// The `[web]` section.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Only URLs under these are called. By default none is, since a token comes from an API caller.
    #[serde(deserialize_with = "settings::list")]
    pub allow_urls: Vec<UrlPrefix>,
}

pub(crate) fn publisher(settings: Settings) -> Result<Arc<dyn Publisher>, Error> {
    Ok(Arc::new(caller::Caller::new(settings.allow_urls)))
}
