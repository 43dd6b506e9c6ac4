//! The handlers that configuration can name.

use stackhand_protocol::Limits;

use crate::Route;

/// One `[[handler]]` block.
#[derive(Debug, Clone, serde::Deserialize)]
pub struct Settings {}

/// Checks a block and makes its route. `base` is the folder of the configuration file.
pub fn build(_settings: &Settings, _base: &std::path::Path, _limits: &Limits) -> Result<Route, String> {
    Err("not built".into())
}

/// The routes that every worker has, after the configured ones.
pub fn built_in() -> Vec<Route> {
    Vec::new()
}
