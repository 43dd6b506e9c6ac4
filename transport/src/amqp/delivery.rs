//! A message that the broker has sent to this process, and how it is settled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use lapin::options::{BasicAckOptions, BasicNackOptions};
use lapin::{Acker, BasicProperties, Channel};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::publisher::{DEFAULT_EXCHANGE, Outgoing};
use super::{Broker, topology, wire};
use crate::window::Slot;
use crate::{Delivery, Error, Settle, dead_letter, named};

const REQUEUE: BasicNackOptions = BasicNackOptions { multiple: false, requeue: true };

/// One `basic.consume`, and the use of its prefetch credit. It lives as long as any of its messages.
pub(super) struct Credit {
    pub(super) broker: Arc<Broker>,
    pub(super) queue: String,
    /// Held so that it stays open: messages are settled on the channel that brought them.
    pub(super) channel: Channel,
    pub(super) unsettled: AtomicUsize,
    pub(super) set_aside: AtomicUsize,
    pub(super) more_set_aside: Notify,
}

pub(super) struct Received {
    credit: Arc<Credit>,
    acker: Acker,
    body: Bytes,
    properties: BasicProperties,
    redelivered: bool,
    slot: Option<Slot>,
    is_set_aside: bool,
}

impl Received {
    pub(super) fn new(credit: Arc<Credit>, message: lapin::message::Delivery) -> Self {
        credit.unsettled.fetch_add(1, Relaxed);
        let lapin::message::Delivery { acker, data, properties, redelivered, .. } = message;
        Self { credit, acker, body: data.into(), properties, redelivered, slot: None, is_set_aside: false }
    }

    pub(super) fn deliver(mut self, slot: Slot) -> Delivery {
        self.slot = Some(slot);
        let attributes = wire::attributes(&self.properties);
        let earlier = wire::earlier_deliveries(&self.properties, self.redelivered);
        let reason = wire::dead_letter_reason(&self.properties);
        let mut delivery = Delivery::new(self.body.clone(), attributes, earlier, Box::new(self));
        delivery.dead_letter_reason = reason;
        delivery
    }

    pub(super) async fn hand_back(self) -> Result<(), Error> {
        self.settle(self.acker.nack(REQUEUE)).await
    }

    async fn settle(&self, settling: impl Future<Output = lapin::Result<bool>>) -> Result<(), Error> {
        let settled = self.credit.broker.consuming.call(settling).await?;
        if settled { Ok(()) } else { Err(self.taken_back()) }
    }

    fn taken_back(&self) -> Error {
        self.credit.broker.consuming.unavailable("the channel closed, so the message is back on its queue")
    }

    async fn copy_to_dead_letters(&self, reason: &str) -> Result<(), Error> {
        let Credit { broker, queue, .. } = &*self.credit;
        let dead_letters = named::dead_letter_queue(queue).ok_or_else(|| named::already_dead(queue))?;
        let letter = Outgoing {
            routing_key: dead_letters.clone(),
            body: self.body.clone(),
            properties: wire::dead_letter_properties(&self.properties, reason),
        };
        match broker.lanes.publish(DEFAULT_EXCHANGE, letter.clone()).await {
            // Deleting the queue is one way that people empty it.
            Err(Error::Refused(_)) => {
                topology::declare_queue(&broker.consuming, &dead_letters).await?;
                broker.lanes.publish(DEFAULT_EXCHANGE, letter).await
            }
            published => published,
        }
    }
}

#[async_trait]
impl Settle for Received {
    async fn ack(self: Box<Self>) -> Result<(), Error> {
        self.settle(self.acker.ack(BasicAckOptions::default())).await
    }

    async fn release(self: Box<Self>) -> Result<(), Error> {
        self.hand_back().await
    }

    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), Error> {
        if !self.acker.usable() {
            return Err(self.taken_back());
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
            self.slot = None;
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.credit.unsettled.fetch_sub(1, Relaxed);
        self.credit.set_aside.fetch_sub(self.is_set_aside.into(), Relaxed);
        if self.acker.usable()
            && let Ok(runtime) = Handle::try_current()
        {
            let (acker, credit) = (self.acker.clone(), self.credit.clone());
            runtime.spawn(async move { credit.broker.consuming.call(acker.nack(REQUEUE)).await });
        }
    }
}
