//! Joins the stack engine to a dispatcher.

use anyhow::Result;
use axum::Router;
use stackhand_dispatcher::Dispatcher;

use crate::config::Config;

/// The routes of stacks and types. `config.worker.run_hosted_code` is `Some(true)` in the embedded fleet unless it was turned off.
pub(crate) fn routes(_config: &Config, _dispatcher: &Dispatcher) -> Result<Router> {
    Ok(Router::new())
}
