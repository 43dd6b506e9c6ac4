//! A broker in memory, for a dispatcher and a worker that share a process. It behaves as RabbitMQ does.

mod consumer;
mod queue;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use stackhand_protocol::ServiceToken;

use self::consumer::EmbeddedConsumer;
use self::queue::{Queue, Stored};
use crate::named::{self, EVERY_TYPE, Topology};
use crate::transports::Backend;
use crate::{Consumer, Depth, Error, Message, Published, Publisher, Subscription, lock};

pub(crate) fn backend() -> Arc<dyn Backend> {
    Arc::new(Broker::default())
}

#[derive(Clone, Default)]
struct Broker(Arc<Mutex<Routes>>);

#[derive(Default)]
struct Routes {
    queues: HashMap<String, Arc<Queue>>,
    /// For each topic, the routing keys that each queue is bound with.
    topics: HashMap<String, HashMap<String, BTreeSet<String>>>,
}

impl Routes {
    fn declare(&mut self, Topology { queue, binding }: &Topology) -> Arc<Queue> {
        if let Some((topic, keys)) = binding {
            let bound = self.topics.entry(topic.clone()).or_default();
            bound.entry(queue.clone()).or_default().extend(keys.iter().cloned());
        }
        self.declare_queue(queue)
    }

    fn declare_queue(&mut self, name: &str) -> Arc<Queue> {
        let dead_letters = named::dead_letter_queue(name).map(|dead| self.declare_queue(&dead));
        self.queues.entry(name.to_owned()).or_insert_with(|| Arc::new(Queue::new(name, dead_letters))).clone()
    }

    fn queue(&self, token: &ServiceToken) -> Result<&Arc<Queue>, Error> {
        let name = named::queue_name(token)?;
        self.queues.get(name).ok_or_else(|| named::no_such_queue(name))
    }

    fn bound(&self, topic: &str, key: &str) -> Result<Vec<&Arc<Queue>>, Error> {
        let bindings = self.topics.get(topic).ok_or_else(|| named::no_such_topic(topic))?;
        let matching = bindings.iter().filter(|(_, keys)| keys.contains(key) || keys.contains(EVERY_TYPE));
        let queues: Vec<_> = matching.filter_map(|(name, _)| self.queues.get(name)).collect();
        if queues.is_empty() { Err(named::unbound(topic, key)) } else { Ok(queues) }
    }
}

#[async_trait]
impl Publisher for Broker {
    async fn publish(&self, token: &ServiceToken, message: &Message) -> Result<Published, Error> {
        let routes = lock(&self.0);
        let queues = match token {
            ServiceToken::Topic(topic) => routes.bound(topic, named::routing_key(message)?)?,
            _ => vec![routes.queue(token)?],
        };
        for queue in queues {
            queue.push(Stored::new(message));
        }
        Ok(Published::Accepted)
    }
}

#[async_trait]
impl Backend for Broker {
    fn consumer(&self, subscription: Subscription) -> Result<Box<dyn Consumer>, Error> {
        Ok(Box::new(EmbeddedConsumer::new(self.clone(), Topology::of(&subscription)?, subscription.window)))
    }

    async fn depth(&self, queue: &ServiceToken) -> Result<Depth, Error> {
        Ok(lock(&self.0).queue(queue)?.depth())
    }
}
