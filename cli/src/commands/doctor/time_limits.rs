//! Time limits that work against each other.

use std::time::Duration;

use humantime::format_duration;
use stackhand_protocol::{Dialect, ServiceToken};
use stackhand_worker::Queue;

use super::Area::Time;
use super::Finding;
use crate::config::Config;

pub(super) fn check(config: &Config) -> Vec<Finding> {
    let (worker, mut findings) = (&config.worker, Vec::new());
    let has_default =
        config.handlers.is_empty() || config.handlers.iter().any(|handler| handler.deadline.is_none());
    for queue in worker.queues.iter().filter(|queue| has_default && queue.deadline.is_none()) {
        if dialect(queue) == Some(Dialect::Ros) {
            let assumed = format_duration(Dialect::Ros.default_timeout());
            findings.push(Time.warning(
                format!(
                    "ROS does not tell its Timeout, so requests from {} are failed after {assumed}",
                    queue.queue
                ),
                "Set `deadline` in this entry of worker.queues to the Timeout that your templates use.",
            ));
        }
    }
    let shortest = worker.queues.iter().filter_map(assumed_deadline).min();
    for handler in &config.handlers {
        if let (Some(timeout), Some(deadline)) = (handler.timeout, handler.deadline.or(shortest))
            && timeout > deadline
        {
            let (name, timeout, deadline) =
                (&handler.resource_type, format_duration(timeout), format_duration(deadline));
            findings.push(Time.warning(
                format!("{name} may run for {timeout}, but a request that states no deadline is failed after {deadline}"),
                "Raise `deadline` in the [[handler]], and the stack's timeout with it, or lower `timeout`.",
            ));
        }
    }
    let shortest = config.handlers.iter().filter_map(|handler| handler.deadline).chain(shortest).min();
    if let Some(deadline) = shortest.filter(|deadline| *deadline < worker.lease * 2) {
        let (lease, deadline) = (format_duration(worker.lease), format_duration(deadline));
        findings.push(Time.warning(
            format!(
                "a dead worker is noticed after {lease}, which leaves little of a deadline of {deadline}"
            ),
            "Lower worker.lease to under half of the shortest deadline.",
        ));
    }
    if findings.is_empty() && !worker.queues.is_empty() {
        findings.push(Time.ok("timeouts, deadlines and the lease fit together"));
    }
    findings
}

/// The dialect that a queue's requests will have, where that can be told.
fn dialect(queue: &Queue) -> Option<Dialect> {
    queue.dialect.or(match queue.queue {
        ServiceToken::MnsQueue(_) => Some(Dialect::Ros),
        ServiceToken::Sqs(_) => Some(Dialect::CloudFormation),
        _ => None,
    })
}

fn assumed_deadline(queue: &Queue) -> Option<Duration> {
    queue.deadline.or(dialect(queue).map(Dialect::default_timeout))
}
