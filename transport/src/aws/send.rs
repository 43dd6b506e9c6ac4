//! Sends to SQS queues and SNS topics, in batches.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::digest;
use aws_sdk_sns::types::PublishBatchRequestEntry;
use aws_sdk_sqs::types::SendMessageBatchRequestEntry;
use futures::future::join_all;
use stackhand_protocol::token::Arn;
use stackhand_protocol::{ServiceToken, Subject};
use uuid::Uuid;

use super::cloud::Cloud;
use super::failure::{self, Said};
use super::sqs::Queue;
use crate::Error;
use crate::leased::{BatchLimits, Batcher};

pub(super) const BATCH_SIZE: usize = 10;
/// The most that any queue or topic can be set to take.
const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// What a topic takes by default, for a whole batch too.
const LIMITS: BatchLimits =
    BatchLimits { entries: BATCH_SIZE, bytes: 256 << 10, linger: Duration::from_millis(15) };
const TEXT: &str = "String";

type Outcomes = Vec<Result<(), Error>>;

pub(super) struct Sender {
    token: ServiceToken,
    is_fifo: bool,
    batches: Batcher<Entry, Result<(), Error>>,
}

struct Entry {
    body: String,
    attributes: Vec<(&'static str, String)>,
    group: Option<String>,
    deduplication_id: Option<String>,
}

enum Destination {
    Queue(Arc<Queue>),
    Topic(Arc<Cloud>, Arn),
}

impl Sender {
    pub(super) fn to_queue(queue: Arc<Queue>) -> Self {
        Self::new(queue.token.clone(), Destination::Queue(queue))
    }

    pub(super) fn to_topic(cloud: Arc<Cloud>, arn: &Arn) -> Self {
        Self::new(ServiceToken::Sns(arn.clone()), Destination::Topic(cloud, arn.clone()))
    }

    fn new(token: ServiceToken, destination: Destination) -> Self {
        let destination = Arc::new(destination);
        let batches = Batcher::new(LIMITS, move |entries: Vec<Entry>| {
            let destination = destination.clone();
            async move { destination.send_or_single_out(&entries).await }
        });
        Self { is_fifo: token.to_string().ends_with(".fifo"), token, batches }
    }

    pub(super) async fn send(
        &self,
        body: &[u8],
        attributes: Vec<(&'static str, String)>,
        subject: Option<&Subject>,
    ) -> Result<(), Error> {
        let token = &self.token;
        let body =
            as_text(body).map_err(|why| Error::Refused(format!("{token} takes no message that {why}")))?;
        let overhead: usize =
            attributes.iter().map(|(name, value)| name.len() + TEXT.len() + value.len()).sum();
        let size = body.len() + overhead;
        if size > MAX_MESSAGE_BYTES {
            let why = format!("{token} takes at most {MAX_MESSAGE_BYTES} bytes, and the message has {size}");
            return Err(Error::Refused(why));
        }
        // Unique, so that it stops only the SDK's own retries: a request that is sent again must arrive again.
        let deduplication_id = self.is_fifo.then(|| Uuid::new_v4().to_string());
        let group = deduplication_id.as_ref().map(|unique| subject.map_or_else(|| unique.clone(), group_of));
        match self.batches.submit(Entry { body, attributes, group, deduplication_id }, size).await? {
            Err(Error::Refused(why)) if is_about_message(&why) => {
                Err(Error::Refused(format!("{why} (the message has {size} bytes)")))
            }
            outcome => outcome,
        }
    }
}

/// A FIFO queue keeps order within one resource, and lets different resources run side by side.
fn group_of(subject: &Subject) -> String {
    let resource = format!("{}\n{}", subject.stack_id, subject.logical_id);
    hex::encode(digest::digest(&digest::SHA256, resource.as_bytes()))
}

/// AWS takes only the characters of XML. JSON allows two more, inside strings, where an escape means the same.
fn as_text(body: &[u8]) -> Result<String, &'static str> {
    let text = str::from_utf8(body).map_err(|_| "is not UTF-8")?;
    if text.is_empty() {
        return Err("is empty");
    }
    if text.contains(|c| c < ' ' && !matches!(c, '\t' | '\n' | '\r')) {
        return Err("holds a control character");
    }
    Ok(text.replace('\u{fffe}', "\\ufffe").replace('\u{ffff}', "\\uffff"))
}

fn is_about_message(refusal: &str) -> bool {
    ["InvalidParameter", "InvalidMessage", "ParameterValueInvalid", "TooLong"]
        .iter()
        .any(|code| refusal.contains(code))
}

impl Destination {
    /// One bad entry can get a whole batch refused, and must not take the others with it.
    async fn send_or_single_out(&self, entries: &[Entry]) -> Result<Outcomes, Error> {
        match self.send(entries).await {
            Err(Error::Refused(why)) if is_about_message(&why) => {
                if entries.len() == 1 {
                    return Ok(vec![Err(Error::Refused(why))]);
                }
                let singly = join_all(entries.chunks(1).map(|entry| self.send(entry))).await;
                Ok(singly.into_iter().map(|outcomes| outcomes?.into_iter().collect()).collect())
            }
            outcomes => outcomes,
        }
    }

    async fn send(&self, entries: &[Entry]) -> Result<Outcomes, Error> {
        match self {
            Self::Queue(queue) => send_to_queue(queue, entries).await,
            Self::Topic(cloud, arn) => send_to_topic(cloud, arn, entries).await,
        }
    }
}

/// SQS and SNS have types of the same shape and no common trait.
macro_rules! attribute_values {
    ($sdk:ident, $entry:expr) => {{
        let value =
            |text| $sdk::types::MessageAttributeValue::builder().data_type(TEXT).string_value(text).build();
        let pairs = $entry.attributes.iter().map(|(name, text)| Ok((name.to_string(), value(text)?)));
        Some(pairs.collect::<Result<HashMap<_, _>, BuildError>>()?).filter(|values| !values.is_empty())
    }};
}

/// The outcome of each of `count` entries, whose ids were their positions.
macro_rules! outcomes {
    ($token:expr, $count:expr, $output:expr) => {{
        let output = $output;
        let outcome = |id: String| match output.failed().iter().find(|failed| failed.id() == id) {
            Some(failed) => {
                let (code, message, senders_fault) = (failed.code(), failed.message(), failed.sender_fault());
                Err(Said { code, message, senders_fault }.about($token))
            }
            None if output.successful().iter().any(|done| Option::from(done.id()) == Some(id.as_str())) => {
                Ok(())
            }
            None => Err(Error::Unavailable(format!("{}: AWS left a message out of its answer", $token))),
        };
        (0..$count).map(|position: usize| outcome(position.to_string())).collect::<Vec<_>>()
    }};
}
pub(super) use outcomes;

type BuildError = aws_sdk_sqs::error::BuildError;

/// Builds the entries of a batch, each with its position as its id.
pub(super) fn numbered<T, E>(
    items: &[T],
    build: impl Fn(String, &T) -> Result<E, BuildError>,
) -> Result<Option<Vec<E>>, Error> {
    let entries = items.iter().enumerate().map(|(position, item)| build(position.to_string(), item));
    entries.collect::<Result<_, _>>().map(Some).map_err(|error| Error::Refused(error.to_string()))
}

async fn send_to_queue(queue: &Queue, entries: &[Entry]) -> Result<Outcomes, Error> {
    let batch = numbered(entries, |id, entry| {
        SendMessageBatchRequestEntry::builder()
            .id(id)
            .message_body(&entry.body)
            .set_message_attributes(attribute_values!(aws_sdk_sqs, entry))
            .set_message_group_id(entry.group.clone())
            .set_message_deduplication_id(entry.deduplication_id.clone())
            .build()
    })?;
    let (sqs, url) = queue.locate().await?;
    let sent = sqs.send_message_batch().queue_url(url).set_entries(batch).send().await;
    Ok(outcomes!(&queue.token, entries.len(), queue.answer(sent)?))
}

async fn send_to_topic(cloud: &Cloud, arn: &Arn, entries: &[Entry]) -> Result<Outcomes, Error> {
    let batch = numbered(entries, |id, entry| {
        PublishBatchRequestEntry::builder()
            .id(id)
            .message(&entry.body)
            .set_message_attributes(attribute_values!(aws_sdk_sns, entry))
            .set_message_group_id(entry.group.clone())
            .set_message_deduplication_id(entry.deduplication_id.clone())
            .build()
    })?;
    let token = ServiceToken::Sns(arn.clone());
    let call = cloud.clients(&arn.region).await.sns.publish_batch().topic_arn(token.to_string());
    let sent = call.set_publish_batch_request_entries(batch).send().await;
    Ok(outcomes!(&token, entries.len(), sent.map_err(|error| failure::of_call(&token, &error))?))
}
