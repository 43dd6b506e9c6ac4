//! Takes one message from its delivery to its settlement.

use std::sync::Arc;
use std::time::Duration;

use stackhand_protocol::{Subject, Timestamp};
use stackhand_store::dead_letters::DeadLetter;
use stackhand_store::ledger::Key;
use stackhand_transport::{Attributes, Delivery};
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

use crate::context::{Context, request_span};
use crate::job::{Ending, Job};
use crate::metrics;
use crate::reading::{self, Reading};

/// Keeps a message that cannot be handled just now from going round in a hot loop.
const RELEASE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) async fn handle(
    context: &Arc<Context>,
    index: usize,
    delivery: Delivery,
    slot: Option<OwnedSemaphorePermit>,
) {
    let mut message =
        Box::new(Message { context, queue: &context.queues[index], delivery, seen_at: Timestamp::now() });
    let (arrival, request, unreadable) = match reading::read(context, index, &message.delivery) {
        Reading::Valid(arrival, request) => (arrival, Some(request), None),
        Reading::Answerable(arrival, why) => (arrival, None, Some(why)),
        Reading::Hopeless(subject, why) => {
            let span = subject
                .as_ref()
                .map_or_else(tracing::Span::none, |subject| request_span(&subject.request_id));
            return Box::pin(message.dead_letter(subject.map(|subject| *subject), &why))
                .instrument(span)
                .await;
        }
    };
    let (key, subject) = (Key::of(&arrival.subject), &arrival.subject);
    let span = request_span(&subject.request_id);
    let work = async {
        let mut job =
            Job::new(context.clone(), key, &subject.resource_type, slot.filter(|_| request.is_some()));
        let ending = job.admit(arrival.clone(), request).await;
        let poison = job.into_dead_letter();
        let undelivered = match ending {
            Ending::Abandoned => return message.release().await,
            Ending::Finished { undelivered } => undelivered,
            Ending::Parked if context.ledger.is_durable() => None,
            // A ledger in memory dies with the process, so the broker keeps the message meanwhile.
            Ending::Parked => {
                message.delivery.set_aside();
                match context.halting.run_until_cancelled(context.ledger.released(key)).await {
                    Some(undelivered) => undelivered,
                    None => return message.release().await,
                }
            }
        };
        // Without a store there is no `ops resend`, so the message is what is kept.
        let undelivered = undelivered.filter(|_| !context.ledger.is_durable());
        match unreadable.or(poison).or(undelivered.map(|why| format!("the reply was not delivered: {why}"))) {
            Some(why) => Box::pin(message.dead_letter(Some(subject.clone()), &why)).await,
            None => message.ack().await,
        }
    };
    work.instrument(span).await;
}

struct Message<'a> {
    context: &'a Context,
    queue: &'a str,
    delivery: Delivery,
    seen_at: Timestamp,
}

impl Message<'_> {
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
        let (context, queue) = (self.context, self.queue);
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
