//! Takes one message from its delivery to its settlement.

use std::sync::Arc;
use std::time::Duration;

use stackhand_ledger::{Arrival, Key};
use stackhand_protocol::{Request, Subject, Timestamp};
use stackhand_store::dead_letters::DeadLetter;
use stackhand_transport::{Attributes, Delivery};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use crate::admission_order::{AdmissionOrder, Ticket};
use crate::context::{Context, request_span};
use crate::job::{Ending, Job};
use crate::metrics;
use crate::reading::{self, Reading};

/// Keeps a message that cannot be handled just now from going round in a hot loop.
const RELEASE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Message {
    context: Arc<Context>,
    /// Its queue's place in the settings.
    index: usize,
    delivery: Delivery,
    seen_at: Timestamp,
    _held: Option<OwnedSemaphorePermit>,
}

impl Message {
    pub(crate) fn new(
        context: Arc<Context>,
        index: usize,
        delivery: Delivery,
        held: Option<OwnedSemaphorePermit>,
    ) -> Self {
        Self { context, index, delivery, seen_at: Timestamp::now(), _held: held }
    }

    /// Reads the message at once, to give it its place, and leaves the rest to a task.
    pub(crate) fn start(self: Box<Self>, slot: Option<OwnedSemaphorePermit>, order: &mut AdmissionOrder) {
        let jobs = self.context.jobs.clone();
        let (arrival, request) = match reading::read(&self.context, self.index, &self.delivery) {
            Reading::Valid(arrival, request) => (arrival, Ok(request)),
            Reading::Answerable(arrival, why) => (arrival, Err(why)),
            Reading::Hopeless(subject, why) => {
                let span = subject
                    .as_ref()
                    .map_or_else(tracing::Span::none, |subject| request_span(&subject.request_id));
                let work = async move { self.dead_letter(subject.map(|subject| *subject), &why).await };
                return drop(jobs.spawn(work.instrument(span)));
            }
        };
        let (key, subject) = (Key::of(&arrival.subject), &arrival.subject);
        let span = request_span(&subject.request_id);
        jobs.spawn(self.handle(slot, order.ticket(key), arrival, request).instrument(span));
    }

    /// In place of a `request`, there may be why it cannot be read.
    async fn handle(
        mut self: Box<Self>,
        slot: Option<OwnedSemaphorePermit>,
        ticket: Ticket,
        arrival: Arc<Arrival>,
        request: Result<Arc<Request>, String>,
    ) {
        let (request, unreadable) = (request.as_ref().ok().cloned(), request.err());
        let address = request.as_deref().map_or_else(|| "".into(), stackhand_handlers::Address::of);
        let slot = slot.filter(|_| request.is_some());
        let mut job = Job::new(self.context.clone(), Key::of(&arrival.subject), &address, slot).await;
        let ending = match ticket.turn().await {
            None => Ending::Abandoned,
            admitted => job.admit(arrival.clone(), request, admitted).await,
        };
        let (poison, is_durable) = (job.leave_slot(), self.context.ledger.is_durable());
        let undelivered = match ending {
            Ending::Abandoned => return self.release().await,
            // The store has the request in hand, and `ops resend` can send its reply again.
            Ending::Finished { .. } | Ending::Parked if is_durable => None,
            Ending::Finished { undelivered } => undelivered,
            // A ledger in memory dies with the process, so the broker keeps the message meanwhile.
            Ending::Parked => {
                self.delivery.set_aside();
                let released = self.context.ledger.released(job.key());
                match self.context.halting.run_until_cancelled(released).await {
                    Some(undelivered) => undelivered,
                    None => return self.release().await,
                }
            }
        };
        let undelivered = undelivered.map(|why| format!("the reply was not delivered: {why}"));
        let settle = async {
            match unreadable.or(poison).or(undelivered) {
                Some(why) => Box::pin(self.dead_letter(Some(arrival.subject.clone()), &why)).await,
                None => self.ack().await,
            }
        };
        tokio::join!(settle, job.conclude());
    }

    async fn ack(self: Box<Self>) {
        if let Err(error) = self.delivery.ack().await {
            tracing::warn!(%error, "the message was not acknowledged, and will come again as a duplicate");
        }
    }

    async fn release(self: Box<Self>) {
        self.context.draining.run_until_cancelled(tokio::time::sleep(RELEASE_PAUSE)).await;
        // If this fails, the broker takes the message back by itself.
        let _ = self.delivery.release().await;
    }

    /// Into the store where there is one, since it encrypts and can be listed; else to the broker.
    async fn dead_letter(self: Box<Self>, subject: Option<Subject>, reason: &str) {
        let context = &self.context.clone();
        let queue = &context.queues[self.index];
        if context.store.is_none() {
            return match self.delivery.dead_letter(reason).await {
                Ok(()) => note_dead_letter(queue, reason),
                Err(error) => {
                    tracing::error!(queue, reason, %error, "cannot dead-letter the message; it stays queued")
                }
            };
        }
        // A redrive must move neither its deadline nor its place among its resource's requests.
        let sent_at = self.delivery.attributes.sent_at.or(Some(self.seen_at));
        let attributes = &Attributes { sent_at, ..self.delivery.attributes.clone() };
        match file_dead_letter(context, queue, subject, reason, attributes, &self.delivery.body).await {
            Ok(()) => self.ack().await,
            Err(error) => {
                tracing::error!(queue, reason, %error, "cannot dead-letter the message; it stays queued");
                self.release().await;
            }
        }
    }
}

/// Does nothing without a store.
pub(crate) async fn file_dead_letter(
    context: &Context,
    queue: &str,
    subject: Option<Subject>,
    reason: &str,
    attributes: &Attributes,
    body: &[u8],
) -> stackhand_store::Result<()> {
    let Some(store) = &context.store else { return Ok(()) };
    let letter = DeadLetter {
        queue: queue.to_owned(),
        reason: reason.to_owned(),
        worker: context.name.to_string(),
        subject,
        attributes: attributes.to_pairs().map(|(name, value)| (name.to_owned(), value)).collect(),
    };
    store.file_dead_letter(&letter, body).await?;
    note_dead_letter(queue, reason);
    Ok(())
}

fn note_dead_letter(queue: &str, reason: &str) {
    metrics::dead_letter(queue);
    tracing::error!(queue, reason, "the message is a dead letter");
}
