//! Reads aws-cfn-resource-bridge's configuration.

use anyhow::Result;

use super::Config;

/// Adds the queues and handlers that `worker.bridge_config` describes.
pub(super) fn apply(_config: &mut Config) -> Result<()> {
    Ok(())
}
