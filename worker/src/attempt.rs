//! One call of a handler, within its time limit and for only as long as the lease holds.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use stackhand_protocol::{Outcome, Request, Timestamp, redact};
use stackhand_store::ledger::{Claim, Decision, Event, Grant, Key};
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::context::Context;
use crate::handler::Memory;
use crate::{Call, metrics};

const LEASE_LAPSED: &str = "the worker could not renew its lease";
/// How long a stopped call may take to let go. Only a handler that blocks its thread needs it.
const STOP_LIMIT: Duration = Duration::from_millis(100);

/// Returns the event that reports how the call ended. `asked_at` is when the lease was asked for.
pub(crate) async fn run(
    context: &Arc<Context>,
    key: Key,
    claim: &Claim,
    request: Arc<Request>,
    grant: Grant,
    asked_at: Instant,
) -> Event {
    let route = context.router.find(&request.subject().resource_type);
    let (began, answer_by) = (Instant::now(), asked_at + grant.time_left);
    let own_limit = route.and_then(|route| route.timeout).filter(|limit| began + *limit < answer_by);
    let stop_at = own_limit.map_or(answer_by, |limit| began + limit);
    let call = Call {
        physical_id: grant.physical_id,
        attempt: grant.attempt,
        callback_context: grant.context,
        traceparent: grant.traceparent,
        memory: Memory::new(context, grant.previous),
        ..Call::first(request, Timestamp::now() + stop_at.saturating_duration_since(began))
    };
    let lease_end = watch::Sender::new(local_end(claim, asked_at));
    let work = while_leased(lease_end.subscribe(), call_handler(context.clone(), call));
    let mut task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));

    let claim = claim.clone();
    let finish = |outcome: Outcome| {
        if let Outcome::Failed { reason, retry, .. } = &outcome {
            // The reply may hold only the start of the reason.
            tracing::warn!(
                attempt = grant.attempt,
                retry,
                reason = redact::printable(reason),
                "the handler failed"
            );
        }
        Event::Finish(claim.clone(), Arc::new(outcome))
    };
    let (label, event) = tokio::select! {
        biased;
        ended = &mut task => match ended {
            Ok(Some(outcome)) => (label_of(&outcome), finish(outcome)),
            Ok(None) => ("handed_back", Event::HandBack(claim.clone(), LEASE_LAPSED)),
            Err(error) => ("failed", finish(Outcome::failed(describe_panic(error)))),
        },
        () = sleep_until(stop_at) => match own_limit.map(humantime::format_duration) {
            Some(limit) => {
                let reason = format!("The handler timed out after {limit} (its `timeout`), and was stopped");
                ("timed_out", finish(Outcome::failed(reason)))
            }
            None => ("timed_out", Event::RanOutOfTime(claim.clone())),
        },
        why = keep_lease(context, key, &claim, &lease_end) => ("handed_back", Event::HandBack(claim.clone(), why)),
        () = context.halting.cancelled() => ("handed_back", Event::HandBack(claim.clone(), "the worker was stopped")),
    };
    // The resource is free for its next request only when this call is really over.
    if !task.is_finished() {
        task.abort();
        let _ = timeout(STOP_LIMIT, task).await;
    }
    if let Event::HandBack(_, why) = &event {
        tracing::warn!(attempt = grant.attempt, why, "the handler was stopped");
    }
    metrics::attempt(route.map_or("", |route| &route.pattern), label, began.elapsed());
    event
}

async fn call_handler(context: Arc<Context>, call: Call) -> Outcome {
    let route = context.router.find(call.resource_type());
    let result = match (context.hosted.handle(&call, route.is_some()).await, route) {
        (Some(result), _) => result,
        (None, Some(route)) => route.handler.handle(&call).await,
        (None, None) => {
            let known: Vec<_> = context.router.routes().map(|route| route.pattern.as_str()).collect();
            Err(format!("No handler matches {}; this worker has: {}", call.resource_type(), known.join(", "))
                .into())
        }
    };
    result.unwrap_or_else(|error| Outcome::failed(redact::error_chain(&*error)))
}

/// Looks at the clock before every step of `work`. After the process was paused, a timer would
/// fire too late: the handler's own timers are due as well, and may run first.
async fn while_leased<T>(lease_end: watch::Receiver<Instant>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if Instant::now() < *lease_end.borrow() {
            work.as_mut().poll(cx).map(Some)
        } else {
            Poll::Ready(None)
        }
    })
    .await
}

/// Renews the lease until that fails for good, and says why it did.
async fn keep_lease(
    context: &Context,
    key: Key,
    claim: &Claim,
    lease_end: &watch::Sender<Instant>,
) -> &'static str {
    let renew = async || {
        let mut pause = claim.lease / 4;
        loop {
            sleep(pause).await;
            let asked_at = Instant::now();
            match context.ledger.apply(key, Event::Renew(claim.clone())).await {
                Ok(Decision::Noted) => return Some(asked_at),
                Ok(_) => return None,
                Err(_) => pause = claim.lease / 30,
            }
        }
    };
    loop {
        let end = *lease_end.borrow();
        match timeout_at(end, renew()).await {
            Ok(Some(asked_at)) => drop(lease_end.send_replace(local_end(claim, asked_at))),
            Ok(None) => return "the request was failed or taken over",
            Err(_) => return LEASE_LAPSED,
        }
    }
}

/// A little before the store's end of the lease, so that the call has stopped by then.
fn local_end(claim: &Claim, asked_at: Instant) -> Instant {
    asked_at + claim.lease * 9 / 10
}

fn label_of(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Done { .. } => "done",
        Outcome::Failed { retry: false, .. } => "failed",
        Outcome::Failed { retry: true, .. } => "retry",
        Outcome::InProgress { .. } => "in_progress",
    }
}

fn describe_panic(error: JoinError) -> String {
    let panic = error.try_into_panic().ok();
    let message = panic.as_ref().and_then(|panic| {
        panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied())
    });
    format!("The handler panicked: {}", message.unwrap_or("no message"))
}
