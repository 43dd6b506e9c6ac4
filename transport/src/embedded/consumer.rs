use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::watch;

use super::Broker;
use super::queue::{Queue, Stored};
use crate::driven::{self, Health};
use crate::named::Topology;
use crate::window::{Place, Window};
use crate::{Consumer, Delivery, Error, Settle, dead_letter, lock};

pub(super) struct EmbeddedConsumer {
    broker: Broker,
    topology: Topology,
    queue: Option<Arc<Queue>>,
    window: Window,
    health: Health,
}

impl EmbeddedConsumer {
    pub(super) fn new(broker: Broker, topology: Topology, window: usize) -> Self {
        Self {
            broker,
            topology,
            queue: None,
            window: Window::new(window),
            health: driven::not_yet_connected(),
        }
    }

    fn declare(&mut self) -> Arc<Queue> {
        let queue = self.queue.get_or_insert_with(|| lock(&self.broker.0).declare(&self.topology));
        driven::report(&self.health, Ok(()));
        queue.clone()
    }
}

#[async_trait]
impl Consumer for EmbeddedConsumer {
    async fn connect(&mut self) -> Result<(), Error> {
        self.declare();
        Ok(())
    }

    async fn receive(&mut self, max: usize) -> Result<Vec<Delivery>, Error> {
        let queue = self.declare();
        let places = self.window.reserve(max).await;
        let messages = queue.take(places.len()).await;
        Ok(messages.into_iter().zip(places).map(|(message, place)| deliver(&queue, message, place)).collect())
    }

    /// Nothing is ever fetched ahead.
    async fn pause(&mut self) {}

    fn health(&self) -> watch::Receiver<Result<(), Error>> {
        self.health.subscribe()
    }
}

fn deliver(queue: &Arc<Queue>, message: Stored, place: Place) -> Delivery {
    let Stored { body, attributes, earlier_deliveries, dead_letter_reason } = message.clone();
    let taken = Taken { queue: queue.clone(), message: Some(message), place: Some(place) };
    let mut delivery = Delivery::new(body, attributes, earlier_deliveries, Box::new(taken));
    delivery.dead_letter_reason = dead_letter_reason;
    delivery
}

struct Taken {
    queue: Arc<Queue>,
    /// Goes back to the queue if it is still here when this is dropped.
    message: Option<Stored>,
    place: Option<Place>,
}

#[async_trait]
impl Settle for Taken {
    async fn ack(mut self: Box<Self>) -> Result<(), Error> {
        self.message = None;
        Ok(())
    }

    async fn release(self: Box<Self>) -> Result<(), Error> {
        Ok(())
    }

    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), Error> {
        match self.message.as_ref().map_or(Ok(()), |message| self.queue.bury(message, reason)) {
            Ok(()) => self.ack().await,
            Err(error) => Err(dead_letter::release_after_pause(self, error)),
        }
    }

    fn set_aside(&mut self) {
        self.place = None;
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        match self.message.take() {
            Some(message) => self.queue.give_back(message),
            None => self.queue.finish(),
        }
    }
}
