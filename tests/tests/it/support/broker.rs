use lapin::options::{BasicGetOptions, BasicPublishOptions, ConfirmSelectOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Connection, ConnectionProperties};
use serde_json::Value;

use super::{Engine, amqp_url, eventually, unique};

/// One queue on RabbitMQ, seen through a plain AMQP client.
pub(crate) struct Broker {
    pub(crate) url: String,
    pub(crate) queue: String,
    channel: Channel,
    _connection: Connection,
}

impl Broker {
    /// A new queue name on the shared broker. A worker declares the queue.
    pub(crate) async fn shared() -> Self {
        Self::connect(&amqp_url(), &unique("queue")).await
    }

    pub(crate) async fn connect(url: &str, queue: &str) -> Self {
        Self::try_connect(url, queue).await.unwrap()
    }

    pub(crate) async fn try_connect(url: &str, queue: &str) -> lapin::Result<Self> {
        let connection = Connection::connect(url, ConnectionProperties::default()).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Self { url: url.to_owned(), queue: queue.to_owned(), channel, _connection: connection })
    }

    pub(crate) fn token(&self) -> String {
        format!("queue:{}", self.queue)
    }

    /// The `[amqp]` section, and an open `[worker]` section that serves this queue for `engine`.
    pub(crate) fn worker_config(&self, engine: &Engine) -> String {
        let (url, token, allowed) = (&self.url, self.token(), &engine.url);
        format!(
            "[amqp]\nurl = '{url}'\n[worker]\nqueues = ['{token}']\nallow_response_urls = ['{allowed}']\n"
        )
    }

    /// Declares the queue with RabbitMQ's own defaults, as someone other than a worker would.
    pub(crate) async fn declare(&self) {
        let mut arguments = FieldTable::default();
        arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
        let durable = QueueDeclareOptions { durable: true, ..Default::default() };
        self.channel.queue_declare(self.queue.as_str().into(), durable, arguments).await.unwrap();
    }

    pub(crate) async fn publish(&self, request: &Value) {
        self.publish_bytes(request.to_string().as_bytes(), &[]).await.unwrap();
    }

    /// Returns once the broker has confirmed the message.
    pub(crate) async fn publish_bytes(
        &self,
        body: &[u8],
        attributes: &[(&str, String)],
    ) -> Result<(), String> {
        let mut headers = FieldTable::default();
        for (name, value) in attributes {
            headers.insert((*name).into(), AMQPValue::LongString(value.as_str().into()));
        }
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(headers);
        let mandatory = BasicPublishOptions { mandatory: true, ..Default::default() };
        let publish =
            self.channel.basic_publish("".into(), self.queue.as_str().into(), mandatory, body, properties);
        match async { publish.await?.await }.await {
            Ok(lapin::Confirmation::Ack(None)) => Ok(()),
            other => Err(format!("{other:?}")),
        }
    }

    /// Takes the next message of `queue`, with its headers as text.
    pub(crate) async fn take_from(&self, queue: &str) -> (Vec<u8>, String) {
        let get =
            async || self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await.unwrap();
        let message = eventually("a message", get).await.delivery;
        let headers = message.properties.headers().iter().flat_map(|headers| headers.inner().values());
        let texts: Vec<_> = headers.filter_map(|value| Some(value.as_long_string()?.to_string())).collect();
        (message.data, texts.join("\n"))
    }

    /// Returns how many messages went with the queue.
    #[allow(dead_code, reason = "only the benchmark calls it")]
    pub(crate) async fn delete(&self) -> u32 {
        self.channel.queue_delete(self.queue.as_str().into(), Default::default()).await.unwrap()
    }

    /// How many messages are ready, and how many consumers there are.
    pub(crate) async fn counts(&self) -> (u32, u32) {
        let passive = QueueDeclareOptions { passive: true, ..Default::default() };
        let queue = self
            .channel
            .queue_declare(self.queue.as_str().into(), passive, FieldTable::default())
            .await
            .unwrap();
        (queue.message_count(), queue.consumer_count())
    }
}
