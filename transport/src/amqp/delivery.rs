//! A message that the broker has sent to this process, and how it is settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use lapin::options::BasicNackOptions;
use lapin::{Acker, BasicProperties, Channel};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::acks::Acks;
use super::publisher::{DEFAULT_EXCHANGE, Outgoing};
use super::{Broker, topology, wire};
use crate::window::Place;
use crate::{Delivery, Error, Settle, dead_letter, named};

const REQUEUE: BasicNackOptions = BasicNackOptions { multiple: false, requeue: true };

/// One `basic.consume`, and the use of its prefetch credit. It lives as long as any of its messages.
pub(super) struct Credit {
    pub(super) broker: Arc<Broker>,
    pub(super) queue: String,
    /// Held so that it stays open: messages are settled on the channel that brought them.
    pub(super) channel: Channel,
    pub(super) acks: Arc<Acks>,
    pub(super) unsettled: AtomicUsize,
    pub(super) set_aside: AtomicUsize,
    pub(super) more_set_aside: Notify,
}

impl Credit {
    async fn hand_back(&self, tag: u64, acker: &Acker) -> Result<(), Error> {
        if !self.broker.consuming.call(acker.nack(REQUEUE)).await? {
            return Err(self.taken_back());
        }
        self.acks.note_release(tag);
        Ok(())
    }

    fn taken_back(&self) -> Error {
        self.broker.consuming.unavailable("the channel closed, so the message is back on its queue")
    }
}

pub(super) struct Received {
    credit: Arc<Credit>,
    tag: u64,
    acker: Acker,
    is_acknowledged: bool,
    body: Bytes,
    properties: BasicProperties,
    redelivered: bool,
    place: Option<Place>,
    is_set_aside: bool,
}

impl Received {
    pub(super) fn new(credit: Arc<Credit>, message: lapin::message::Delivery) -> Self {
        credit.unsettled.fetch_add(1, Relaxed);
        let lapin::message::Delivery { delivery_tag: tag, acker, data, properties, redelivered, .. } =
            message;
        credit.acks.note_delivery(tag);
        let (body, is_acknowledged, is_set_aside) = (data.into(), false, false);
        Self { credit, tag, acker, is_acknowledged, body, properties, redelivered, place: None, is_set_aside }
    }

    pub(super) fn deliver(mut self, place: Place) -> Delivery {
        self.place = Some(place);
        let attributes = wire::attributes(&self.properties);
        let earlier = wire::earlier_deliveries(&self.properties, self.redelivered);
        let reason = wire::dead_letter_reason(&self.properties);
        let mut delivery = Delivery::new(self.body.clone(), attributes, earlier, Box::new(self));
        delivery.dead_letter_reason = reason;
        delivery
    }

    pub(super) async fn hand_back(self) -> Result<(), Error> {
        self.credit.hand_back(self.tag, &self.acker).await
    }

    async fn copy_to_dead_letters(&self, reason: &str) -> Result<(), Error> {
        let Credit { broker, queue, .. } = &*self.credit;
        let dead_letters = named::dead_letter_queue(queue).ok_or_else(|| named::already_dead(queue))?;
        let letter = Outgoing {
            routing_key: dead_letters.clone(),
            body: self.body.clone(),
            properties: wire::dead_letter_properties(&self.properties, reason),
        };
        match broker.outlets.publish(DEFAULT_EXCHANGE, letter.clone()).await {
            // Deleting the queue is one way that people empty it.
            Err(Error::Refused(_)) => {
                topology::declare_queue(&broker.consuming, &dead_letters).await?;
                broker.outlets.publish(DEFAULT_EXCHANGE, letter).await
            }
            published => published,
        }
    }
}

#[async_trait]
impl Settle for Received {
    async fn ack(mut self: Box<Self>) -> Result<(), Error> {
        if !self.acker.usable() {
            return Err(self.credit.taken_back());
        }
        self.is_acknowledged = true;
        self.credit.acks.ack(self.tag).await
    }

    async fn release(self: Box<Self>) -> Result<(), Error> {
        self.hand_back().await
    }

    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), Error> {
        if !self.acker.usable() {
            return Err(self.credit.taken_back());
        }
        match self.copy_to_dead_letters(reason).await {
            Ok(()) => self.ack().await,
            Err(error) => Err(dead_letter::release_after_pause(self, error)),
        }
    }

    fn set_aside(&mut self) {
        if !std::mem::replace(&mut self.is_set_aside, true) {
            self.credit.set_aside.fetch_add(1, Relaxed);
            self.credit.more_set_aside.notify_one();
            self.place = None;
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.credit.unsettled.fetch_sub(1, Relaxed);
        self.credit.set_aside.fetch_sub(self.is_set_aside.into(), Relaxed);
        if !self.is_acknowledged
            && self.acker.usable()
            && let Ok(runtime) = Handle::try_current()
        {
            let (tag, acker, credit) = (self.tag, self.acker.clone(), self.credit.clone());
            runtime.spawn(async move { credit.hand_back(tag, &acker).await });
        }
    }
}
