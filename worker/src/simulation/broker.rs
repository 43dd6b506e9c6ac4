//! A queue that keeps each message until it is acknowledged.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use stackhand_transport::{Attributes, Consumer, Delivery, Error, Settle};
use tokio::sync::watch;

type Message = (Bytes, Attributes);

#[derive(Default)]
pub(super) struct Broker(watch::Sender<Queue>);

#[derive(Default)]
struct Queue {
    ready: VecDeque<Message>,
    /// By worker and delivery.
    unsettled: BTreeMap<(usize, u64), Message>,
    deliveries: u64,
    dead_workers: Vec<usize>,
}

impl Broker {
    pub(super) fn publish(&self, body: Bytes, attributes: Attributes) {
        self.0.send_modify(|queue| queue.ready.push_back((body, attributes)));
    }

    pub(super) fn consumer(self: &Arc<Self>, worker: usize, window: usize) -> Box<dyn Consumer> {
        Box::new(Subscriber { broker: self.clone(), worker, window })
    }

    /// Takes back what a worker held, and gives it nothing more.
    pub(super) fn disconnect(&self, worker: usize) {
        self.0.send_modify(|queue| {
            let held = queue.unsettled.extract_if(.., |(holder, _), _| *holder == worker);
            queue.ready.extend(held.map(|(_, message)| message));
            queue.dead_workers.push(worker);
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        let queue = self.0.borrow();
        queue.ready.is_empty() && queue.unsettled.is_empty()
    }
}

struct Subscriber {
    broker: Arc<Broker>,
    worker: usize,
    window: usize,
}

#[async_trait]
impl Consumer for Subscriber {
    async fn connect(&mut self) -> Result<(), Error> {
        Ok(())
    }

    async fn receive(&mut self, max: usize) -> Result<Vec<Delivery>, Error> {
        let room = |queue: &Queue| {
            self.window - queue.unsettled.keys().filter(|(holder, _)| *holder == self.worker).count()
        };
        let can_take = |queue: &Queue| {
            !queue.ready.is_empty() && room(queue) > 0 && !queue.dead_workers.contains(&self.worker)
        };
        drop(self.broker.0.subscribe().wait_for(can_take).await);
        let mut deliveries = Vec::new();
        self.broker.0.send_modify(|queue| {
            for _ in 0..max.min(room(queue)).min(queue.ready.len()) {
                let ((body, attributes), tag) =
                    (queue.ready.pop_front().unwrap(), (self.worker, queue.deliveries));
                queue.deliveries += 1;
                queue.unsettled.insert(tag, (body.clone(), attributes.clone()));
                deliveries.push(Delivery::new(body, attributes, 0, Box::new(Tag(self.broker.clone(), tag))));
            }
        });
        Ok(deliveries)
    }

    async fn pause(&mut self) {}

    fn health(&self) -> watch::Receiver<Result<(), Error>> {
        watch::channel(Ok(())).1
    }
}

struct Tag(Arc<Broker>, (usize, u64));

#[async_trait]
impl Settle for Tag {
    async fn ack(self: Box<Self>) -> Result<(), Error> {
        self.0.0.send_modify(|queue| drop(queue.unsettled.remove(&self.1)));
        Ok(())
    }

    async fn release(self: Box<Self>) -> Result<(), Error> {
        self.0.0.send_modify(|queue| queue.ready.extend(queue.unsettled.remove(&self.1)));
        Ok(())
    }

    async fn dead_letter(self: Box<Self>, _: &str) -> Result<(), Error> {
        self.ack().await
    }
}
