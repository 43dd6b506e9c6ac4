use std::net::{Ipv4Addr, SocketAddr};

use serde::Deserialize;
use stackhand_protocol::UrlPrefix;
use stackhand_protocol::settings::{self, Secret};
use stackhand_store::MIN_KEY_CHARS;

/// The `[dispatcher]` section.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
    pub public_url: Option<UrlPrefix>,
    pub inner_url: Option<UrlPrefix>,
    #[serde(deserialize_with = "settings::list")]
    pub signing_keys: Vec<Secret>,
    #[serde(deserialize_with = "settings::list")]
    pub api_tokens: Vec<Secret>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            public_url: None,
            inner_url: None,
            signing_keys: Vec::new(),
            api_tokens: Vec::new(),
        }
    }
}

impl Settings {
    /// `is_store_shared` says that the store makes no keys by itself.
    pub fn check(&self, is_store_shared: bool) -> Result<(), String> {
        if let Some(index) =
            self.signing_keys.iter().position(|key| key.expose().chars().count() < MIN_KEY_CHARS)
        {
            return Err(format!(
                "dispatcher.signing_keys[{index}] is shorter than {MIN_KEY_CHARS} characters"
            ));
        }
        if self.signing_keys.is_empty() && is_store_shared {
            return Err(
                "dispatcher.signing_keys is required with PostgreSQL; make one with `openssl rand -hex 32`"
                    .into(),
            );
        }
        let fits_a_header = |token: &str| !token.is_empty() && token.chars().all(|c| c.is_ascii_graphic());
        if let Some(index) = self.api_tokens.iter().position(|token| !fits_a_header(token.expose())) {
            return Err(format!("dispatcher.api_tokens[{index}] must be printable ASCII, without spaces"));
        }
        if self.api_tokens.is_empty() && !self.listen.ip().is_loopback() {
            return Err(format!(
                "dispatcher.api_tokens is required to listen on {}, which is not loopback",
                self.listen
            ));
        }
        self.public_base().map(drop)
    }

    /// The base of `ResponseURL`.
    pub fn public_base(&self) -> Result<UrlPrefix, String> {
        match &self.public_url {
            Some(url) => Ok(url.clone()),
            None if self.listen.ip().is_unspecified() => Err(format!(
                "dispatcher.public_url is required to listen on {}: workers need an address to reply to",
                self.listen
            )),
            None => format!("http://{}", self.listen).parse(),
        }
    }
}
