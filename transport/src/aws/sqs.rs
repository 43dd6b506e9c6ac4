//! One SQS queue: finding it, measuring it and consuming from it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::{
    ChangeMessageVisibilityBatchRequestEntry, DeleteMessageBatchRequestEntry, MessageSystemAttributeName,
    QueueAttributeName,
};
use serde_json::Value;
use stackhand_protocol::token::Arn;
use stackhand_protocol::{ServiceToken, Timestamp};
use tokio::sync::OnceCell;

use super::Destinations;
use super::cloud::{self, CALL_TIMEOUT, Cloud};
use super::failure::{self, Said};
use super::send::{BATCH_SIZE, numbered, outcomes};
use crate::leased::{Contents, Hidden, Leased, LeasedQueue};
use crate::{Attributes, Depth, Error, dead_letter, lock};

const LONG_POLL: Duration = Duration::from_secs(20);
/// The queue's visibility timeout is held within these. Renewal makes a long one needless, and it would
/// keep a dead worker's messages hidden until their stacks had given up.
const SHORTEST_LEASE: Duration = Duration::from_secs(2);
const LONGEST_LEASE: Duration = Duration::from_secs(30);

pub(super) struct Queue {
    pub(super) token: ServiceToken,
    arn: Arn,
    cloud: Arc<Cloud>,
    url: OnceCell<String>,
}

impl Queue {
    pub(super) fn new(cloud: Arc<Cloud>, arn: &Arn) -> Self {
        Self { token: ServiceToken::Sqs(arn.clone()), arn: arn.clone(), cloud, url: OnceCell::new() }
    }

    pub(super) async fn locate(&self) -> Result<(Client, &str), Error> {
        let sqs = self.cloud.clients(&self.arn.region).await.sqs.clone();
        let look_up = async || {
            let call =
                sqs.get_queue_url().queue_name(&self.arn.name).queue_owner_aws_account_id(&self.arn.account);
            let url = self.answer(call.send().await)?.queue_url;
            url.ok_or_else(|| Error::Unavailable(format!("{}: AWS gave no URL for the queue", self.token)))
        };
        let url = self.url.get_or_try_init(look_up).await?;
        Ok((sqs, url))
    }

    pub(super) fn answer<T, E>(&self, result: Result<T, SdkError<E>>) -> Result<T, Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        result.map_err(|error| failure::of_call(&self.token, &error))
    }

    async fn attributes(
        &self,
        names: &[QueueAttributeName],
    ) -> Result<HashMap<QueueAttributeName, String>, Error> {
        let (sqs, url) = self.locate().await?;
        let call = sqs.get_queue_attributes().queue_url(url).set_attribute_names(Some(names.to_vec()));
        Ok(self.answer(call.send().await)?.attributes.unwrap_or_default())
    }

    /// A delayed message counts as waiting.
    pub(super) async fn depth(&self) -> Result<Depth, Error> {
        let names = [
            QueueAttributeName::ApproximateNumberOfMessages,
            QueueAttributeName::ApproximateNumberOfMessagesDelayed,
            QueueAttributeName::ApproximateNumberOfMessagesNotVisible,
        ];
        let found = self.attributes(&names).await?;
        let [visible, delayed, in_flight] = names.map(|name| number::<u64>(found.get(&name)).unwrap_or(0));
        Ok(Depth { waiting: visible.saturating_add(delayed), in_flight })
    }
}

fn number<T: std::str::FromStr>(text: Option<&String>) -> Option<T> {
    text?.parse().ok()
}

/// A queue as a consumer sees it.
pub(super) struct Source {
    queue: Arc<Queue>,
    destinations: Arc<Destinations>,
    dead_letter_queue: Option<Arn>,
    /// The target of the queue's redrive policy, when it was last checked.
    redrive_target: Mutex<Option<Arn>>,
    warned: Once,
}

impl Source {
    pub(super) fn new(destinations: Arc<Destinations>, arn: &Arn, dead_letter_queue: Option<Arn>) -> Self {
        let queue = destinations.queue(arn);
        Self { queue, destinations, dead_letter_queue, redrive_target: Mutex::default(), warned: Once::new() }
    }

    fn dead_letter_target(&self) -> Result<Arn, Error> {
        self.dead_letter_queue.clone().or_else(|| lock(&self.redrive_target).clone()).ok_or_else(|| {
            Error::Refused(format!(
                "{} has no dead-letter queue: give it a redrive policy, or set dead_letter_queue",
                self.queue.token
            ))
        })
    }
}

fn redrive_target(policy: &str) -> Option<Arn> {
    match serde_json::from_str::<Value>(policy).ok()?["deadLetterTargetArn"].as_str()?.parse() {
        Ok(ServiceToken::Sqs(arn)) => Some(arn),
        _ => None,
    }
}

fn seconds(duration: Duration) -> i32 {
    i32::try_from(duration.as_secs()).unwrap_or(i32::MAX)
}

#[async_trait]
impl LeasedQueue for Source {
    fn batch_size(&self) -> usize {
        BATCH_SIZE
    }

    async fn check(&self) -> Result<Duration, Error> {
        use QueueAttributeName::{RedrivePolicy, VisibilityTimeout};
        let found = self.queue.attributes(&[RedrivePolicy, VisibilityTimeout]).await?;
        *lock(&self.redrive_target) = found.get(&RedrivePolicy).and_then(|policy| redrive_target(policy));
        if let Err(error) = self.dead_letter_target() {
            self.warned.call_once(|| tracing::warn!("{error}"));
        }
        let visibility = number(found.get(&VisibilityTimeout)).map_or(LONGEST_LEASE, Duration::from_secs);
        Ok(visibility.clamp(SHORTEST_LEASE, LONGEST_LEASE))
    }

    async fn receive(&self, max: usize, lease: Duration) -> Result<Vec<Leased>, Error> {
        let (sqs, url) = self.queue.locate().await?;
        let patient =
            aws_sdk_sqs::Config::builder().timeout_config(cloud::timeouts(LONG_POLL + CALL_TIMEOUT));
        let call = sqs
            .receive_message()
            .queue_url(url)
            .max_number_of_messages(max.min(BATCH_SIZE) as i32)
            .wait_time_seconds(seconds(LONG_POLL))
            .visibility_timeout(seconds(lease))
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::ApproximateReceiveCount)
            .message_system_attribute_names(MessageSystemAttributeName::SentTimestamp);
        let received = self.queue.answer(call.customize().config_override(patient).send().await)?;
        Ok(received.messages.into_iter().flatten().filter_map(read).collect())
    }

    async fn hide(&self, entries: Vec<(String, Duration)>) -> Result<Vec<Hidden>, Error> {
        let batch = numbered(&entries, |id, (handle, period)| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(id).receipt_handle(handle);
            entry.visibility_timeout(seconds(*period)).build()
        })?;
        let (sqs, url) = self.queue.locate().await?;
        let changed = sqs.change_message_visibility_batch().queue_url(url).set_entries(batch).send().await;
        let outcomes = outcomes!(&self.queue.token, entries.len(), self.queue.answer(changed)?);
        Ok(outcomes.into_iter().map(|outcome| outcome.map(|()| None)).collect())
    }

    async fn delete(&self, handles: Vec<String>) -> Result<Vec<Result<(), Error>>, Error> {
        let batch = numbered(&handles, |id, handle| {
            DeleteMessageBatchRequestEntry::builder().id(id).receipt_handle(handle).build()
        })?;
        let (sqs, url) = self.queue.locate().await?;
        let deleted = sqs.delete_message_batch().queue_url(url).set_entries(batch).send().await;
        Ok(outcomes!(&self.queue.token, handles.len(), self.queue.answer(deleted)?))
    }

    async fn copy_to_dead_letters(&self, message: &Contents, reason: &str) -> Result<(), Error> {
        let sender = self.destinations.queue_sender(&self.dead_letter_target()?);
        let reason = (!reason.is_empty()).then(|| (dead_letter::REASON, reason.to_owned()));
        match sender.send(&message.body, message.attributes.to_pairs().chain(reason).collect(), None).await {
            // Attributes count toward the size limit, which the body alone may reach.
            Err(Error::Refused(_)) => sender.send(&message.body, Vec::new(), None).await,
            sent => sent,
        }
    }
}

fn read(message: aws_sdk_sqs::types::Message) -> Option<Leased> {
    let (system, own) =
        (message.attributes.unwrap_or_default(), message.message_attributes.unwrap_or_default());
    let sent_at = number(system.get(&MessageSystemAttributeName::SentTimestamp)).map(Timestamp::from_millis);
    let mut attributes = Attributes { sent_at, ..Attributes::default() };
    for (name, value) in &own {
        attributes.read(name, value.string_value().unwrap_or_default());
    }
    let receipts: u32 = number(system.get(&MessageSystemAttributeName::ApproximateReceiveCount)).unwrap_or(1);
    Some(Leased {
        handle: message.receipt_handle?,
        contents: Contents { body: message.body.unwrap_or_default().into(), attributes },
        earlier_deliveries: receipts.saturating_sub(1),
        dead_letter_reason: own.get(dead_letter::REASON).and_then(|value| value.string_value.clone()),
    })
}
