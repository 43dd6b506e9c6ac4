//! One call of a handler, within its time limit and for only as long as the lease holds.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use stackhand_ledger::{Claim, Decision, Event, Grant, Key};
use stackhand_protocol::trace::{Report, Span};
use stackhand_protocol::{Outcome, Request, Timestamp, redact};
use tokio::sync::watch;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::context::Context;
use crate::metrics;
use stackhand_handlers::{Call, CallParts, Route};
use stackhand_protocol::{Clock, LocalTime};
use stackhand_store::HandlerView;

const LEASE_LAPSED: &str = "the worker could not renew its lease";
/// How long a stopped call may take to let go. Only a handler that blocks its thread needs it.
const STOP_LIMIT: Duration = Duration::from_millis(100);

/// Returns the event that reports how the call ended. `asked_at` is when the lease was asked for.
pub(crate) async fn run(
    context: &Arc<Context>,
    route: Arc<Route>,
    key: Key,
    claim: &Claim,
    request: Arc<Request>,
    grant: Box<Grant>,
    asked_at: LocalTime,
) -> Event {
    let (began, answer_by) = (Instant::now(), asked_at.steady + grant.time_left);
    let own_limit = route.timeout.filter(|limit| began + *limit < answer_by);
    let stop_at = own_limit.map_or(answer_by, |limit| began + limit);
    let started_at = Timestamp::now();
    let span = Span::new(grant.traceparent.as_deref(), request.subject(), &claim.id.to_string());
    let call = Box::new(CallParts {
        physical_id: grant.physical_id,
        attempt: grant.attempt,
        callback_context: grant.context,
        traceparent: span.as_ref().map(Span::traceparent).or(grant.traceparent),
        previous: grant.previous,
        store: Some(HandlerView::new(context.ledger.clone(), context.store.clone())),
        ..CallParts::first(request.clone(), started_at + stop_at.saturating_duration_since(began))
    });
    let output = call.output.clone();
    let with_output = || Claim { output: output.read(), ..claim.clone() };
    let lease_end = watch::Sender::new(local_end(claim, asked_at));
    let work = while_leased(lease_end.subscribe(), call_handler(route.clone(), Box::new(call.into_call())));
    let mut task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));

    let stop = tokio::select! {
        biased;
        ended = &mut task => match ended {
            Ok(Some(outcome)) => Stop::Returned(outcome),
            Ok(None) => Stop::HandedBack(LEASE_LAPSED),
            Err(error) => Stop::Returned(Outcome::failed(describe_panic(error))),
        },
        () = sleep_until(stop_at) => Stop::TimedOut(own_limit),
        why = keep_lease(context, key, claim, with_output, &lease_end) => Stop::HandedBack(why),
        () = context.halting.cancelled() => Stop::HandedBack("the worker was stopped"),
    };
    // The resource is free for its next request only when this call is really over.
    if !task.is_finished() {
        task.abort();
        let _ = timeout(STOP_LIMIT, task).await;
    }
    let label = stop.label();
    metrics::attempt(&route.pattern, label, began.elapsed());
    if let Some(span) = span {
        let is_error = !matches!(label, "done" | "in_progress");
        let (subject, time) = (request.subject(), started_at..Timestamp::now());
        span.finish(&Report { name: "handler", subject, time, outcome: label, is_error });
    }
    stop.report(with_output(), grant.attempt)
}

/// How a call ended.
enum Stop {
    Returned(Outcome),
    /// At the handler's own limit, or else at the request's deadline.
    TimedOut(Option<Duration>),
    HandedBack(&'static str),
}

impl Stop {
    fn label(&self) -> &'static str {
        match self {
            Self::Returned(Outcome::Done { .. }) => "done",
            Self::Returned(Outcome::Failed { retry: false, .. }) => "failed",
            Self::Returned(Outcome::Failed { retry: true, .. }) => "retry",
            Self::Returned(Outcome::InProgress { .. }) => "in_progress",
            Self::TimedOut(_) => "timed_out",
            Self::HandedBack(_) => "handed_back",
        }
    }

    fn report(self, claim: Claim, attempt: u32) -> Event {
        let outcome = match self {
            Self::Returned(outcome) => outcome,
            Self::TimedOut(Some(limit)) => {
                let limit = humantime::format_duration(limit);
                Outcome::failed(format!(
                    "The handler timed out after {limit} (its `timeout`), and was stopped"
                ))
            }
            Self::TimedOut(None) => return Event::RanOutOfTime(claim),
            Self::HandedBack(why) => {
                tracing::warn!(attempt, why, "the handler was stopped");
                return Event::HandBack(claim, why);
            }
        };
        if let Outcome::Failed { reason, retry, .. } = &outcome {
            // The reply may hold only the start of the reason.
            tracing::warn!(attempt, retry, reason = redact::printable(reason), "the handler failed");
        }
        Event::Finish(claim, Arc::new(outcome))
    }
}

async fn call_handler(route: Arc<Route>, call: Box<Call>) -> Outcome {
    let result = route.handler.handle(&call).await;
    result.unwrap_or_else(|error| Outcome::failed(redact::error_chain(&*error)))
}

/// Looks at the clock before every step of `work`. After the process was paused, a timer would
/// fire too late: the handler's own timers are due as well, and may run first.
async fn while_leased<T>(lease_end: watch::Receiver<LocalTime>, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if Clock::System.now().is_before(*lease_end.borrow()) {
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
    with_output: impl Fn() -> Claim,
    lease_end: &watch::Sender<LocalTime>,
) -> &'static str {
    let renew = async || {
        loop {
            let asked_at = Clock::System.now();
            match context.ledger.apply(key, Event::Renew(with_output())).await {
                Ok(Decision::Noted) => return Some(asked_at),
                Ok(_) => return None,
                Err(_) => sleep(claim.lease / 30).await,
            }
        }
    };
    loop {
        let end = *lease_end.borrow();
        sleep_until(end.steady.min(Instant::now() + claim.lease / 4)).await;
        match timeout_at(end.steady, renew()).await {
            Ok(Some(asked_at)) => drop(lease_end.send_replace(local_end(claim, asked_at))),
            Ok(None) => return "the request was failed or taken over",
            Err(_) => return LEASE_LAPSED,
        }
    }
}

/// A little before the store's end of the lease, so that the call has stopped by then.
fn local_end(claim: &Claim, asked_at: LocalTime) -> LocalTime {
    asked_at + claim.lease * 9 / 10
}

fn describe_panic(error: JoinError) -> String {
    let panic = error.try_into_panic().ok();
    let message = panic.as_ref().and_then(|panic| {
        panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref::<&str>().copied())
    });
    format!("The handler panicked: {}", message.unwrap_or("no message"))
}
