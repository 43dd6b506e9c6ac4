//! Whether another worker has a handler that this one lacks, as during a rollout.

use std::time::Duration;

use stackhand_store::Store;
use stackhand_store::insight::LiveWorker;
use stackhand_store::ledger::Lane;
use tokio::sync::Mutex;
use tokio::time::Instant;

const TRUSTED_FOR: Duration = Duration::from_secs(1);

pub(crate) struct Peers {
    store: Store,
    known: Mutex<Option<(Instant, Vec<LiveWorker>)>>,
}

impl Peers {
    pub(crate) fn new(store: Store) -> Self {
        Self { store, known: Mutex::default() }
    }

    /// A no fails the request, so it never comes from the cache, nor from a store that does not answer.
    pub(super) async fn one_serves(&self, lane: &Lane) -> bool {
        let serves = |LiveWorker { heartbeat, .. }: &LiveWorker| {
            !heartbeat.is_stopping
                && heartbeat.queues.iter().any(|queue| queue.token == lane.queue)
                && heartbeat
                    .handlers
                    .iter()
                    .any(|pattern| stackhand_handlers::matches(pattern, &lane.address))
        };
        let mut known = self.known.lock().await;
        if known
            .as_ref()
            .is_some_and(|(at, workers)| at.elapsed() < TRUSTED_FOR && workers.iter().any(serves))
        {
            return true;
        }
        let read = async { self.store.roster(self.store.now().await?).await };
        let Ok(workers) = read.await else { return true };
        known.insert((Instant::now(), workers)).1.iter().any(serves)
    }
}
