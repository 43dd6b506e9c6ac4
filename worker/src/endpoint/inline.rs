//! Answers a `sync` call in its own response.
//!
//! The request goes straight into the ledger. In a queue it would spend its ten seconds behind any
//! backlog, and with no store it could be run by a worker whose reply this one never sees.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use stackhand_ledger::{Arrival, Key};
use stackhand_protocol::{DeadlineHints, Incoming, RESPONSES_PATH, Reply, ResponseUrl, Timestamp};
use stackhand_transport::Attributes;
use tracing::Instrument;
use url::Url;

use super::refusal::Refusal;
use crate::context::Context;
use crate::job::{Ending, Job};

/// ROS waits this long, whatever the resource's `Timeout`.
pub(super) const SYNC_LIMIT: Duration = Duration::from_secs(10);
/// Nothing tells a worker that another has recorded a reply.
const RECHECK: Duration = Duration::from_millis(100);

/// Stands for the caller in the ledger. ROS may send no ResponseURL, or one where nobody listens.
pub(super) static CALLER: LazyLock<Url> =
    LazyLock::new(|| Url::parse("http://sync-caller.invalid").expect("it is a URL"));

/// Whether an endpoint hands over the reply, so that there is nothing to send.
pub(crate) fn is_inline(url: &ResponseUrl) -> bool {
    // The host settles nearly every case, and unlike an origin it is not copied.
    url.expose().host_str() == CALLER.host_str() && url.expose().origin() == CALLER.origin()
}

/// Returns the body of the reply.
pub(super) async fn answer(
    context: &Arc<Context>,
    queue: usize,
    Incoming { request, urls }: Incoming,
    attributes: Attributes,
    time_left: Duration,
) -> Result<Vec<u8>, Refusal> {
    let is_draining = context.draining.is_cancelled();
    // With a store, a draining worker can still leave the request to another and pass on the reply.
    if context.halting.is_cancelled() || (is_draining && !context.ledger.is_durable()) {
        return Err(Refusal::stopping());
    }
    let _held = (context.held_messages.try_acquire())
        .map_err(|_| Refusal::Unavailable("too many requests are waiting on this worker".into()))?;
    let _keeps_worker_up = context.jobs.token();

    // Ten seconds leave no room for a difference between this host's clock and the ledger's.
    let now = match &context.store {
        Some(store) => store.now().await?,
        None => Timestamp::now(),
    };
    let time_left = attributes.deadline.map_or(time_left, |at| at.since(Timestamp::now()).min(time_left));
    let mut caller = CALLER.clone();
    // A dispatcher has an operation for the request, and knows NoEcho.
    if urls.public.is_dispatcher() {
        caller.set_path(RESPONSES_PATH);
    }
    let (subject, url) = (request.subject().clone(), ResponseUrl::new(caller));
    let arrival = Arrival {
        subject: subject.clone(),
        queue: context.queues[queue].clone(),
        url: url.clone(),
        sent_at: Some(now),
        hints: DeadlineHints { stated: Some(now + time_left), ..Default::default() },
        traceparent: attributes.traceparent,
        body: request.to_message(&urls).into(),
        refusal: None,
        lost_before: 0,
    };

    let key = Key::of(&subject);
    let slot = context.slots.clone().try_acquire_owned().ok().filter(|_| !is_draining);
    let mut job = Job::new(context.clone(), key, &stackhand_handlers::Address::of(&request), slot).await;
    let jobs = context.jobs.clone();
    // A task of its own, so that a caller who hangs up does not cut the handler short.
    let work = async move {
        let ending = job.admit(Arc::new(arrival), Some(Arc::new(request)), None).await;
        jobs.spawn(async move { job.conclude().await }.in_current_span());
        ending
    };
    if let Ok(Ending::Abandoned) | Err(_) = context.jobs.spawn(work.in_current_span()).await {
        return Err(Refusal::Unavailable("the worker is stopping, or cannot reach the store".into()));
    }
    let reply = context.halting.run_until_cancelled(recorded_reply(context, key)).await;
    Ok(reply.ok_or_else(Refusal::stopping)?.to_body(&subject, &url))
}

/// A store that is out of reach may be back in time, so only the call's own limit ends this.
async fn recorded_reply(context: &Context, key: Key) -> Reply {
    loop {
        if let Some(reply) = context.ledger.entry(key).await.ok().flatten().and_then(|entry| entry.reply) {
            return reply;
        }
        tokio::time::sleep(RECHECK).await;
    }
}
