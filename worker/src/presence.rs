//! Tells the store that this worker is alive, for the console.

use std::time::Duration;

use futures::future::join_all;
use stackhand_protocol::ServiceToken;
use stackhand_store::insight::{HEARTBEAT, Heartbeat, QueueReport};
use tokio::time::{Instant, sleep, timeout};

use crate::{Queue, WorkerHandle};

const DEPTH_PATIENCE: Duration = Duration::from_secs(2);
/// Clouds bill for the question, so they are asked at every sixth heartbeat.
const BEATS_A_CLOUD_DEPTH: u64 = 6;
/// Time to connect.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(1);

/// Runs beside the worker, and is dropped when that has stopped.
pub(crate) async fn run(worker: WorkerHandle) {
    let context = &worker.context;
    let Some(store) = &context.store else { return };
    let started = Instant::now();
    let mut heartbeat = Heartbeat {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        slots: context.settings.concurrency,
        handlers: context.router.patterns().map(str::to_owned).collect(),
        queues: context
            .queues
            .iter()
            .map(|token| QueueReport { token: token.clone(), waiting: None })
            .collect(),
        ..Heartbeat::default()
    };
    heartbeat.handlers.sort();
    heartbeat.handlers.dedup();
    sleep(FIRST_HEARTBEAT).await;
    let _ = store.forget_silent_workers().await;
    for beat in 0_u64.. {
        let queues = context.settings.queues.iter().zip(&mut heartbeat.queues);
        let due = queues.filter(|(queue, _)| {
            matches!(queue.queue, ServiceToken::Queue(_)) || beat % BEATS_A_CLOUD_DEPTH == 0
        });
        join_all(due.map(|(queue, report)| measure(&worker, queue, report)).collect::<Vec<_>>()).await;
        heartbeat.uptime_seconds = started.elapsed().as_secs();
        heartbeat.busy_slots = heartbeat.slots.saturating_sub(context.slots.available_permits());
        heartbeat.obstacles = worker.obstacles();
        // That the store is down is logged by those who need it for work.
        if let Err(error) = store.beat(&context.name, &heartbeat).await {
            tracing::debug!(%error, "cannot write the heartbeat");
        }
        if context.draining.is_cancelled() {
            sleep(HEARTBEAT).await;
        } else {
            context.draining.run_until_cancelled(sleep(HEARTBEAT)).await;
        }
    }
}

async fn measure(worker: &WorkerHandle, queue: &Queue, report: &mut QueueReport) {
    let depth = timeout(DEPTH_PATIENCE, worker.transports.depth(&queue.queue)).await;
    report.waiting = depth.ok().and_then(Result::ok).map(|depth| depth.waiting);
}
