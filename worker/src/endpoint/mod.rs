//! A worker as the endpoint of a ROS web token.

use std::sync::Arc;

use axum::Router;
use stackhand_transport::Transports;

use crate::context::Context;

/// One `[[worker.endpoint]]` block.
#[derive(Debug, Clone, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

/// Checks `worker.endpoint`, and gives the routes to serve on `worker.listen`.
pub(crate) fn routes(_context: &Arc<Context>, _transports: &Transports) -> Result<Router, String> {
    Ok(Router::new())
}
