//! RabbitMQ, 3.10 and later.

mod acks;
mod address;
mod consumer;
mod delivery;
mod link;
mod publisher;
mod topology;
mod wire;

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use lapin::Channel;
use serde::Deserialize;
use stackhand_protocol::ServiceToken;
use stackhand_protocol::settings::Secret;

use self::address::Address;
use self::delivery::Credit;
use self::link::Link;
use self::publisher::{DEFAULT_EXCHANGE, Outgoing, Outlets};
use crate::named::{self, Topology};
use crate::transports::Backend;
use crate::{Consumer, Depth, Error, Message, Published, Publisher, Subscription, lock};

/// The `[amqp]` section.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The nodes of one cluster. Each entry is a URL, or several with commas between.
    #[serde(deserialize_with = "address::one_or_more")]
    pub url: Vec<Secret>,
    /// PEM certificates to trust for `amqps`, beside the system's.
    pub ca_file: Option<PathBuf>,
}

pub(crate) fn backend(settings: Settings) -> Result<Arc<dyn Backend>, Error> {
    let nodes = Address::all(&settings)?;
    Ok(Arc::new(Amqp(Arc::new(Broker {
        outlets: Outlets::new(Link::new(nodes.clone(), "stackhand publisher")),
        consuming: Link::new(nodes, "stackhand consumer"),
        credits: Mutex::default(),
    }))))
}

struct Amqp(Arc<Broker>);

struct Broker {
    outlets: Outlets,
    /// A broker that is short of memory stops reading from a connection that publishes.
    /// Acknowledgements must still reach it, so they have their own.
    consuming: Arc<Link>,
    credits: Mutex<Vec<Weak<Credit>>>,
}

impl Broker {
    fn credit(self: &Arc<Self>, queue: &str, channel: &Channel, acks: Arc<acks::Acks>) -> Arc<Credit> {
        let credit = Arc::new(Credit {
            broker: self.clone(),
            queue: queue.to_owned(),
            channel: channel.clone(),
            acks,
            unsettled: 0.into(),
            set_aside: 0.into(),
            more_set_aside: Default::default(),
        });
        let mut credits = lock(&self.credits);
        credits.retain(|credit| credit.strong_count() > 0);
        credits.push(Arc::downgrade(&credit));
        credit
    }

    /// The messages of a closed channel are back on their queue, whoever still holds them.
    fn unsettled(&self, queue: &str) -> u64 {
        let credits = lock(&self.credits);
        let live = credits.iter().filter_map(Weak::upgrade);
        live.filter(|credit| credit.queue == queue && credit.channel.status().connected())
            .map(|credit| credit.unsettled.load(Relaxed) as u64)
            .sum()
    }
}

#[async_trait]
impl Publisher for Amqp {
    async fn publish(&self, token: &ServiceToken, message: &Message) -> Result<Published, Error> {
        let (exchange, routing_key) = match token {
            ServiceToken::Topic(topic) => (topic.as_str(), named::routing_key(message)?),
            _ => (DEFAULT_EXCHANGE, named::queue_name(token)?),
        };
        let (body, properties) = (message.body.clone(), wire::properties(message));
        let outgoing = Outgoing { routing_key: routing_key.to_owned(), body, properties };
        self.0.outlets.publish(exchange, outgoing).await.map(|()| Published::Accepted)
    }
}

#[async_trait]
impl Backend for Amqp {
    fn consumer(&self, subscription: Subscription) -> Result<Box<dyn Consumer>, Error> {
        Ok(consumer::consumer(self.0.clone(), Topology::of(&subscription)?, subscription.window))
    }

    /// AMQP counts only ready messages, so "in flight" is what this process holds.
    async fn depth(&self, queue: &ServiceToken) -> Result<Depth, Error> {
        let name = named::queue_name(queue)?;
        let ready = topology::ready_messages(&self.0.consuming, name).await?;
        let waiting = ready.ok_or_else(|| named::no_such_queue(name))?.into();
        Ok(Depth { waiting, in_flight: self.0.unsettled(name) })
    }

    async fn close(&self) {
        tokio::join!(self.0.outlets.close(), self.0.consuming.close());
    }
}
