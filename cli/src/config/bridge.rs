//! Reads aws-cfn-resource-bridge's configuration.

use anyhow::Result;
use stackhand_handlers::Bridge;
use stackhand_worker::Queue;

use super::Config;
use crate::failure::bad_input;

/// Adds the queues and handlers that `worker.bridge_config` describes.
pub(super) fn apply(config: &mut Config) -> Result<()> {
    let Some(dir) = &config.worker.bridge_config else { return Ok(()) };
    let mut bridge = Bridge::read(dir).map_err(|why| bad_input(format!("worker.bridge_config: {why}")))?;
    // A queue that is listed already may have a topic or a deadline of its own.
    bridge.queues.retain(|queue| config.worker.queues.iter().all(|listed| listed.queue != *queue));
    config.worker.queues.extend(bridge.queues.into_iter().map(Queue::from));
    config.handlers.extend(bridge.handlers);
    Ok(())
}
