//! Does what the ledger decides for one request, for as long as it has something for this worker.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use stackhand_handlers::{Address, Route};
use stackhand_ledger::{Arrival, Claim, Decision, Event, Grant, Key, Outgoing, Room, Wait};
use stackhand_protocol::{Backoff, Incoming, Limits, Request, Status, envelope};
use stackhand_store::Error;
use stackhand_transport::Attributes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use crate::call_limit::{self, Reservation};
use crate::context::Context;
use crate::{attempt, message, metrics};
use stackhand_protocol::{Clock, LocalTime};

const ISOLATION_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) enum Ending {
    Finished {
        undelivered: Option<String>,
    },
    /// The ledger has the request in hand.
    Parked,
    /// The worker is stopping or cannot reach the ledger, so the message must go back.
    Abandoned,
}

pub(crate) struct Job {
    context: Arc<Context>,
    key: Key,
    claim: Claim,
    slot: Option<OwnedSemaphorePermit>,
    route: Option<Arc<Route>>,
    handler_call: Option<Reservation>,
    isolation: Option<OwnedSemaphorePermit>,
    /// Why the message must be dead-lettered, where no store has done that.
    dead_letter: Option<String>,
    /// That the reply has arrived.
    unreported: Option<Event>,
}

impl Job {
    /// Without a slot, or with its handler full, a job can answer but not run.
    pub(crate) async fn new(
        context: Arc<Context>,
        key: Key,
        address: &Address,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Self {
        let route = if slot.is_some() { Some(context.router.route(address).await) } else { None };
        let handler_call = route.as_ref().and_then(|route| context.reserve_call(address, route));
        let claim = Claim {
            id: new_claim_id(),
            worker: context.name.clone(),
            lease: context.settings.lease,
            max_attempts: context.settings.max_attempts as u32,
            room: if handler_call.is_some() { Room::Slot } else { Room::None },
            keeps_outputs: route.as_ref().is_some_and(|route| route.keeps_outputs),
            output: None,
        };
        Self {
            context,
            key,
            claim,
            slot,
            route,
            handler_call,
            isolation: None,
            dead_letter: None,
            unreported: None,
        }
    }

    pub(crate) fn can_run(&self) -> bool {
        self.claim.room != Room::None
    }

    pub(crate) fn key(&self) -> Key {
        self.key
    }

    /// `decided` is told once the ledger has the request. [`conclude`](Self::conclude) must follow.
    pub(crate) async fn admit(
        &mut self,
        arrival: Arc<Arrival>,
        request: Option<Arc<Request>>,
        decided: Option<oneshot::Sender<()>>,
    ) -> Ending {
        self.drive(Event::Admit(self.claim.clone(), arrival), request, decided).await
    }

    /// `decided` is told once the entry is no longer due.
    pub(crate) async fn resume(mut self, decided: oneshot::Sender<()>) {
        self.drive(Event::Resume(self.claim.clone()), None, Some(decided)).await;
        self.conclude().await;
    }

    /// Returns why the message must be dead-lettered, if it must.
    pub(crate) fn leave_slot(&mut self) -> Option<String> {
        self.end_call();
        self.slot = None;
        self.dead_letter.take()
    }

    /// Tells a store that the reply has arrived. That takes neither the slot nor the message: if it
    /// is lost, the reply is only sent again.
    pub(crate) async fn conclude(&mut self) {
        self.leave_slot();
        while let Some(sent) = self.unreported.take() {
            self.drive(sent, None, None).await;
        }
    }

    async fn drive(
        &mut self,
        mut event: Event,
        request: Option<Arc<Request>>,
        mut decided: Option<oneshot::Sender<()>>,
    ) -> Ending {
        loop {
            let is_handing_back = matches!(event, Event::HandBack(..));
            let Some((decision, asked_at)) = self.tell_ledger(event).await else { return Ending::Abandoned };
            if let Some(decided) = decided.take() {
                let _ = decided.send(());
            }
            let next = match decision {
                Decision::Run(grant) => Some(self.run(grant, request.clone(), asked_at).await),
                Decision::Send(outgoing) => self.send(&outgoing).await,
                Decision::Wait(Some(Wait::Isolation)) if self.isolate().await => {
                    Some(Event::Resume(self.claim.clone()))
                }
                Decision::Wait(_) if is_handing_back => None,
                Decision::Wait(_) | Decision::Noted | Decision::Overruled => return Ending::Parked,
                Decision::Finished { undelivered } => return Ending::Finished { undelivered },
                Decision::Unknown => None,
            };
            let Some(next) = next else { return Ending::Abandoned };
            if next.is_delivery() && self.context.ledger.is_durable() {
                self.unreported = Some(next);
                return Ending::Finished { undelivered: None };
            }
            event = next;
        }
    }

    /// Returns the decision, and a moment before the ledger made it: leases count from there.
    ///
    /// A bid is given up after a lease, so that a worker which can reach the store gets the request.
    /// A report is not, since it saves doing the work again.
    async fn tell_ledger(&self, event: Event) -> Option<(Decision, LocalTime)> {
        let is_bid = matches!(event, Event::Admit(..) | Event::Resume(_));
        let give_up = if is_bid { &self.context.draining } else { &self.context.halting };
        let (began, mut backoff) =
            (Instant::now(), Backoff::new(Duration::from_millis(50), Duration::from_millis(500)));
        let mut has_warned = false;
        loop {
            let asked_at = Clock::System.now();
            match self.context.ledger.apply(self.key, event.clone()).await {
                Ok(decision) => return Some((decision, asked_at)),
                Err(error @ Error::Unreadable(_)) => {
                    tracing::error!(%error, "leaving the request to another worker");
                    return None;
                }
                Err(_) if is_bid && began.elapsed() > self.claim.lease => return None,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!(%error, "the ledger cannot be written; trying again");
                }
                Err(_) => {}
            }
            give_up.run_until_cancelled(tokio::time::sleep(backoff.next_delay())).await?;
        }
    }

    async fn run(&mut self, grant: Box<Grant>, request: Option<Arc<Request>>, asked_at: LocalTime) -> Event {
        let request = match request.filter(|_| grant.is_new) {
            Some(request) => Some(request),
            None => self.load_request(&grant).await,
        };
        let event = match request {
            Some(request) => self.call(request, grant, asked_at).await,
            None => Event::HandBack(self.claim.clone(), "the worker could not load the request"),
        };
        self.end_call();
        event
    }

    async fn call(&self, request: Arc<Request>, grant: Box<Grant>, asked_at: LocalTime) -> Event {
        // Nothing renews the lease or watches the deadline while it waits.
        let patience = call_limit::PATIENCE.min(self.claim.lease / 4).min(grant.time_left);
        let _turn = match &self.handler_call {
            Some(reservation) => {
                match self.context.halting.run_until_cancelled(reservation.turn(patience)).await.flatten() {
                    None => return Event::Postpone(self.claim.clone()),
                    turn => turn,
                }
            }
            None => None,
        };
        let Some(route) = self.route.clone() else { return Event::Postpone(self.claim.clone()) };
        attempt::run(&self.context, route, self.key, &self.claim, request, grant, asked_at).await
    }

    async fn load_request(&self, grant: &Grant) -> Option<Arc<Request>> {
        load_request(&self.context, self.key, Some(grant.dialect)).await
    }

    async fn isolate(&mut self) -> bool {
        let place = timeout(ISOLATION_PATIENCE, self.context.isolation.clone().acquire_owned()).await;
        self.isolation = place.ok().and_then(Result::ok);
        self.claim.room = Room::IsolatedSlot;
        self.isolation.is_some()
    }

    fn end_call(&mut self) {
        (self.isolation, self.route) = (None, None);
        if self.handler_call.take().is_some() && self.can_run() {
            self.context.handler_freed.notify_one();
        }
        self.claim.room = Room::None;
    }

    async fn send(&mut self, outgoing: &Outgoing) -> Option<Event> {
        self.end_call();
        if outgoing.is_new {
            note_outcome(outgoing);
        }
        let results =
            join_all(outgoing.urls.iter().map(|url| self.context.replier.send(outgoing, url))).await;
        if let Some(reason) = &outgoing.dead_letter {
            Box::pin(self.give_up_on_message(outgoing, reason)).await.ok()?;
        }
        Some(Event::Sent(self.claim.clone(), outgoing.urls.iter().cloned().zip(results).collect()))
    }

    async fn give_up_on_message(&mut self, outgoing: &Outgoing, reason: &str) -> stackhand_store::Result<()> {
        if self.context.store.is_none() {
            self.dead_letter = Some(reason.to_owned());
            return Ok(());
        }
        let body = self.context.ledger.body(self.key).await?.unwrap_or_default();
        let (sent_at, deadline) = (Some(outgoing.deadline.sent_at), Some(outgoing.deadline.at));
        let attributes = Attributes { sent_at, deadline, traceparent: None };
        let subject = Some(outgoing.subject.clone());
        message::file_dead_letter(&self.context, &outgoing.queue, subject, reason, &attributes, &body).await
    }
}

/// From the system's generator. One that is seeded by the clock can give two workers the same id, and both would run.
fn new_claim_id() -> u64 {
    let (high, low) = Uuid::new_v4().as_u64_pair();
    high ^ low
}

fn note_outcome(Outgoing { subject, reply, .. }: &Outgoing) {
    metrics::recorded(reply.status());
    let (request_type, resource_type, logical_id) =
        (subject.request_type, &subject.resource_type, &subject.logical_id);
    match reply.status() {
        Status::Success => tracing::info!(%request_type, resource_type, logical_id, "SUCCESS"),
        Status::Failed => {
            tracing::warn!(%request_type, resource_type, logical_id, reason = reply.reason(), "FAILED")
        }
    }
}

pub(crate) async fn load_request(
    context: &Context,
    key: Key,
    dialect: Option<stackhand_protocol::Dialect>,
) -> Option<Arc<Request>> {
    let body = context.ledger.body(key).await.ok()??;
    // It passed the limits of the worker that admitted it.
    let limits = Limits { request_size: usize::MAX, nesting: usize::MAX, ..context.limits };
    let incoming = Incoming::parse(&envelope::open(&body).payload, dialect, &limits).ok()?;
    Some(Arc::new(incoming.request))
}
