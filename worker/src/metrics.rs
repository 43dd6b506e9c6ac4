//! The worker's metrics. Label values come from the configuration or from fixed lists.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{
    Gauge, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, register_gauge, register_histogram_vec,
    register_int_counter_vec, register_int_gauge, register_int_gauge_vec,
};
use stackhand_protocol::Status;
use stackhand_transport::Depth;

struct Metrics {
    requests: IntCounterVec,
    in_flight: IntGauge,
    attempts: IntCounterVec,
    handler_duration: HistogramVec,
    replies: IntCounterVec,
    dead_letters: IntCounterVec,
    deadline_remaining: Gauge,
    queue_messages: IntGaugeVec,
    queue_connected: IntGaugeVec,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| register().expect("the names are valid and distinct"));

fn register() -> prometheus::Result<Metrics> {
    Ok(Metrics {
        requests: register_int_counter_vec!(
            "stackhand_requests_total",
            "Requests whose outcome this worker recorded.",
            &["status"]
        )?,
        in_flight: register_int_gauge!("stackhand_requests_in_flight", "Slots in use.")?,
        attempts: register_int_counter_vec!(
            "stackhand_attempts_total",
            "Handler calls, by how they ended.",
            &["handler", "outcome"]
        )?,
        handler_duration: register_histogram_vec!(
            "stackhand_handler_duration_seconds",
            "How long handler calls took.",
            &["handler"],
            vec![0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0]
        )?,
        replies: register_int_counter_vec!("stackhand_replies_total", "Tries to send a reply.", &["result"])?,
        dead_letters: register_int_counter_vec!(
            "stackhand_dead_letters_total",
            "Messages that became dead letters.",
            &["queue"]
        )?,
        deadline_remaining: register_gauge!(
            "stackhand_deadline_remaining_seconds",
            "The least time left among the ledger's unanswered requests."
        )?,
        queue_messages: register_int_gauge_vec!(
            "stackhand_queue_messages",
            "Messages in a queue, as its back end counts them.",
            &["queue", "state"]
        )?,
        queue_connected: register_int_gauge_vec!(
            "stackhand_queue_connected",
            "1 while this worker can take messages from the queue.",
            &["queue"]
        )?,
    })
}

/// A counter that first appears at 1 shows no increase, so alerts need it to start at 0.
pub(crate) fn start_at_zero(queues: &[String]) {
    for status in [Status::Success, Status::Failed] {
        METRICS.requests.with_label_values(&[status.as_str()]);
    }
    for result in ["delivered", "retried", "refused"] {
        METRICS.replies.with_label_values(&[result]);
    }
    for queue in queues {
        METRICS.dead_letters.with_label_values(&[queue]);
    }
}

pub(crate) fn recorded(status: Status) {
    METRICS.requests.with_label_values(&[status.as_str()]).inc();
}

pub(crate) fn attempt(handler: &str, outcome: &str, took: Duration) {
    METRICS.attempts.with_label_values(&[handler, outcome]).inc();
    METRICS.handler_duration.with_label_values(&[handler]).observe(took.as_secs_f64());
}

pub(crate) fn reply(result: &str) {
    METRICS.replies.with_label_values(&[result]).inc();
}

pub(crate) fn dead_letter(queue: &str) {
    METRICS.dead_letters.with_label_values(&[queue]).inc();
}

pub(crate) fn in_flight(slots: usize) {
    METRICS.in_flight.set(slots as i64);
}

pub(crate) fn deadline_remaining(remaining: Option<Duration>) {
    METRICS.deadline_remaining.set(remaining.map_or(f64::INFINITY, |left| left.as_secs_f64()));
}

pub(crate) fn queue_connected(queue: &str, is_connected: bool) {
    METRICS.queue_connected.with_label_values(&[queue]).set(is_connected.into());
}

/// A depth that cannot be had is left out, since a stale one would mislead an autoscaler.
pub(crate) fn queue_depth(queue: &str, depth: Option<Depth>) {
    for (state, count) in [("waiting", depth.map(|d| d.waiting)), ("in_flight", depth.map(|d| d.in_flight))] {
        match count {
            Some(count) => METRICS.queue_messages.with_label_values(&[queue, state]).set(count as i64),
            None => drop(METRICS.queue_messages.remove_label_values(&[queue, state])),
        }
    }
}
