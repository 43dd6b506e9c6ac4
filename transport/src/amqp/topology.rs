//! Declares queues, exchanges and bindings. Each step has a channel of its own, because a refusal closes it.

use lapin::ExchangeKind;
use lapin::options::{ExchangeDeclareOptions, QueueBindOptions, QueueDeclareOptions};
use lapin::protocol::AMQPSoftError;
use lapin::types::{AMQPValue, FieldTable};

use super::link::{Link, channel_exception, is_missing};
use super::wire::text;
use crate::Error;
use crate::named::{self, DELIVERY_LIMIT, Topology};

/// Above the longest wait of any stack, ROS's twelve hours. The broker's default is half an hour.
const ACKNOWLEDGEMENT_TIMEOUT_MILLIS: i64 = 13 * 3600 * 1000;

pub(super) async fn declare(link: &Link, Topology { queue, binding }: &Topology) -> Result<(), Error> {
    if let Some(dead_letters) = named::dead_letter_queue(queue) {
        match declare_queue(link, &dead_letters).await {
            // An account that may only read its queue can still work.
            Err(Error::Refused(why)) => tracing::warn!(queue, why, "dead letters have nowhere to go"),
            other => other?,
        }
    }
    declare_queue(link, queue).await?;
    let Some((topic, keys)) = binding else { return Ok(()) };
    declare_exchange(link, topic).await?;
    let channel = link.channel().await?;
    for key in keys {
        let (queue, topic, key) = (queue.as_str().into(), topic.as_str().into(), key.as_str().into());
        link.call(channel.queue_bind(queue, topic, key, QueueBindOptions::default(), FieldTable::default()))
            .await?;
    }
    Ok(())
}

pub(super) async fn declare_queue(link: &Link, name: &str) -> Result<(), Error> {
    let channel = link.channel().await?;
    let declaring = channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments(name));
    match link.call(async { Ok(declaring.await) }).await? {
        Ok(_) => Ok(()),
        Err(error) if may_belong_to_another(&error) && ready_messages(link, name).await?.is_some() => {
            tracing::info!(queue = name, "using the queue as it was declared by someone else");
            Ok(())
        }
        Err(error) => Err(link.explain(&error)),
    }
}

async fn declare_exchange(link: &Link, name: &str) -> Result<(), Error> {
    let declare = async |passive| {
        let options = ExchangeDeclareOptions { durable: true, passive, ..Default::default() };
        let channel = link.channel().await?;
        let declaring =
            channel.exchange_declare(name.into(), ExchangeKind::Topic, options, Default::default());
        link.call(async { Ok(declaring.await) }).await
    };
    match declare(false).await? {
        Err(error) if may_belong_to_another(&error) && declare(true).await?.is_ok() => Ok(()),
        declared => declared.map_err(|error| link.explain(&error)),
    }
}

/// It exists with other arguments, or this account may not declare it.
fn may_belong_to_another(error: &lapin::Error) -> bool {
    use AMQPSoftError::{ACCESSREFUSED, PRECONDITIONFAILED};
    matches!(channel_exception(error), Some((PRECONDITIONFAILED | ACCESSREFUSED, _)))
}

/// How many messages wait in a queue, if it exists.
pub(super) async fn ready_messages(link: &Link, name: &str) -> Result<Option<u32>, Error> {
    let channel = link.channel().await?;
    let passive = QueueDeclareOptions::default().passive();
    link.call(async {
        match channel.queue_declare(name.into(), passive, FieldTable::default()).await {
            Ok(queue) => Ok(Some(queue.message_count())),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(error),
        }
    })
    .await
}

fn arguments(queue: &str) -> FieldTable {
    let mut arguments = FieldTable::default();
    let mut set = |name: &str, value| {
        arguments.insert(name.into(), value);
    };
    set("x-queue-type", text("quorum"));
    let Some(dead_letters) = named::dead_letter_queue(queue) else {
        // Else RabbitMQ 4 drops a dead letter that was looked at twenty times. Only 4 knows -1 as "never".
        set("x-delivery-limit", AMQPValue::LongInt(i32::MAX));
        return arguments;
    };
    set("x-delivery-limit", AMQPValue::LongLongInt(DELIVERY_LIMIT.into()));
    set("x-consumer-timeout", AMQPValue::LongLongInt(ACKNOWLEDGEMENT_TIMEOUT_MILLIS));
    set("x-dead-letter-exchange", text(""));
    set("x-dead-letter-routing-key", text(&dead_letters));
    set("x-dead-letter-strategy", text("at-least-once"));
    // With any other overflow the broker quietly falls back to at most once.
    set("x-overflow", text("reject-publish"));
    arguments
}
