//! Picks up what is due in the ledger: waiting requests, those of dead workers, and unsent replies.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use stackhand_handlers::Address;
use stackhand_store::ledger::{Due, Wanted};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio::time::sleep;
use tracing::Instrument;

use crate::context::{Context, request_span};
use crate::job::Job;

/// Well within the margin that a deadline leaves for its FAILED.
const TICK: Duration = Duration::from_millis(200);
const BATCH: usize = 128;
/// Replies that may be under way without a slot.
const ANSWERS_AT_ONCE: usize = 1024;

pub(crate) async fn run(context: Arc<Context>) {
    // What waits in a store is left to other workers. What waits in memory has only this one.
    let stop = if context.ledger.is_durable() { &context.draining } else { &context.halting };
    stop.run_until_cancelled(async { tokio::join!(run_due(&context), answer_due(&context)) }).await;
}

/// Starts requests that need a slot.
async fn run_due(context: &Arc<Context>) {
    let mut full: Vec<(String, Address)> = Vec::new();
    loop {
        for (resource_type, address) in std::mem::take(&mut full) {
            if context.reserve_call(&address, &*context.router.route(&address).await).is_none() {
                full.push((resource_type, address));
            }
        }
        let mut full_types: Vec<_> = full.iter().map(|(resource_type, _)| resource_type.clone()).collect();
        let limit = context.slots.available_permits().clamp(1, BATCH);
        let wanted = Wanted::ToRun { queues: &context.queues, except_types: &full_types };
        let due = context.ledger.due(wanted, limit).await.unwrap_or_default();
        let has_more = due.len() == limit;
        let mut decisions = Vec::new();
        for entry in due {
            if full_types.contains(&entry.resource_type) {
                continue;
            }
            let slot = context.slots.clone().acquire_owned().await.ok();
            let request = crate::job::load_request(context, entry.key, None).await;
            let address = request.as_deref().map_or_else(|| entry.resource_type.as_str().into(), Address::of);
            let job = Job::new(context.clone(), entry.key, &address, slot).await;
            if job.can_run() {
                decisions.push(spawn(context, &entry, job, None));
            } else {
                full_types.push(entry.resource_type.clone());
                full.push((entry.resource_type, address));
            }
        }
        join_all(decisions).await;
        if !has_more {
            tokio::select! {
                () = sleep(TICK) => {}
                () = context.ledger.woken() => {}
                () = context.handler_freed.notified(), if !full_types.is_empty() => {}
            }
        }
    }
}

/// Answers what needs no handler. It takes no slot, so a full worker still keeps deadlines.
async fn answer_due(context: &Arc<Context>) {
    let places = Arc::new(Semaphore::new(ANSWERS_AT_ONCE));
    loop {
        let found = context.ledger.due(Wanted::ToAnswer { queues: &context.queues }, BATCH).await;
        context.note_ledger_health(found.as_ref().map(drop).map_err(Clone::clone));
        let due = found.unwrap_or_default();
        let mut decisions = Vec::new();
        for entry in &due {
            let place = places.clone().acquire_owned().await.ok();
            decisions.push(spawn(
                context,
                entry,
                Job::new(context.clone(), entry.key, &entry.resource_type.as_str().into(), None).await,
                place,
            ));
        }
        join_all(decisions).await;
        if due.len() < BATCH {
            sleep(TICK).await;
        }
    }
}

/// The receiver completes once the entry is no longer due, so that the next sweep does not find it.
fn spawn(
    context: &Context,
    entry: &Due,
    job: Job,
    place: Option<OwnedSemaphorePermit>,
) -> oneshot::Receiver<()> {
    let (decided, decision) = oneshot::channel();
    let work = async move {
        job.resume(decided).await;
        drop(place);
    };
    context.jobs.spawn(work.instrument(request_span(&entry.request_id)));
    decision
}
