//! An MNS queue as a source of leased messages.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use stackhand_protocol::Timestamp;

use super::client::Client;
use super::sender::Sender;
use super::wire::{Incoming, MAX_BATCH, MAX_BYTES, Outgoing};
use crate::leased::{Contents, Hidden, Leased, LeasedQueue};
use crate::{Attributes, Error, dead_letter};

/// MNS allows 30 s, but the poll of a worker that has exited can still take a message and hide it.
const LONGEST_POLL: Duration = Duration::from_secs(10);

pub(super) struct Queue {
    pub(super) client: Client,
    pub(super) dead_letters: Option<Arc<Sender>>,
}

#[async_trait]
impl LeasedQueue for Queue {
    fn batch_size(&self) -> usize {
        MAX_BATCH
    }

    async fn check(&self) -> Result<Duration, Error> {
        Ok(Duration::from_secs(visibility(self.client.attributes().await?.visibility_timeout)))
    }

    async fn receive(&self, max: usize, lease: Duration) -> Result<Vec<Leased>, Error> {
        let messages = self.client.receive(max.min(MAX_BATCH), lease.min(LONGEST_POLL)).await?;
        Ok(messages.into_iter().map(leased).collect())
    }

    /// MNS has no batched form of this call.
    async fn hide(&self, entries: Vec<(String, Duration)>) -> Result<Vec<Hidden>, Error> {
        let hide = async |(handle, time): (String, Duration)| {
            match self.client.change_visibility(&handle, visibility(time.as_secs())).await {
                Ok(Some(handle)) => Ok(Some(handle)),
                Ok(None) => {
                    Err(Error::Refused(format!("the lease on a message of {} ran out", self.client.token)))
                }
                // Any other failure is retried, since even a refused credential may be mended before the lease ends.
                Err(error) => Err(Error::Unavailable(error.to_string())),
            }
        };
        Ok(join_all(entries.into_iter().map(hide)).await)
    }

    async fn delete(&self, handles: Vec<String>) -> Result<Vec<Result<(), Error>>, Error> {
        self.client.delete(&handles).await
    }

    async fn copy_to_dead_letters(&self, message: &Contents, reason: &str) -> Result<(), Error> {
        let Some(dead_letters) = &self.dead_letters else {
            return Err(Error::Refused(format!("{} has no dead_letter_queue", self.client.token)));
        };
        let properties = message.attributes.to_pairs().chain([(dead_letter::REASON, reason.to_owned())]);
        let mut letter = Outgoing::new(&message.body, properties);
        if letter.size > MAX_BYTES {
            // A copy too large with its reason goes without it, or the message would be redelivered for ever.
            letter = Outgoing::new(&message.body, []);
        }
        dead_letters.send(letter).await
    }
}

/// MNS has no timeout of zero, so a release takes a second.
fn visibility(seconds: u64) -> u64 {
    seconds.clamp(1, 43_200)
}

fn leased(message: Incoming) -> Leased {
    let sent_at = Some(Timestamp::from_millis(message.enqueue_time));
    let (mut attributes, mut dead_letter_reason) = (Attributes { sent_at, ..Attributes::default() }, None);
    for (name, value) in message.properties() {
        match name {
            dead_letter::REASON => dead_letter_reason = Some(dead_letter::reason(value)),
            _ => attributes.read(name, value),
        }
    }
    Leased {
        handle: message.receipt_handle,
        contents: Contents { body: message.message_body.into(), attributes },
        earlier_deliveries: message.dequeue_count.saturating_sub(1),
        dead_letter_reason,
    }
}
