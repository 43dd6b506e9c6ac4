use std::fmt;

use async_trait::async_trait;
use bytes::Bytes;
use stackhand_protocol::ServiceToken;

use crate::{Attributes, Error};

/// A queue that a worker takes requests from.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subscription {
    pub queue: ServiceToken,
    /// A `topic:` is bound to the queue. For SNS and MNS, messages must name this topic.
    pub topic: Option<ServiceToken>,
    /// The resource types to bind. Empty means all.
    pub types: Vec<String>,
    /// Where dead letters go, on a back end that does not make such a queue by itself.
    pub dead_letter_queue: Option<ServiceToken>,
    /// The most deliveries that are out at once, not counting those set aside.
    pub window: usize,
}

/// Takes messages from one queue. It reconnects by itself: after an error, wait and call again.
#[async_trait]
pub trait Consumer: Send {
    /// Connects, and declares or checks the queue. Cheap when that is done already.
    /// When it succeeds, whatever is published to the subscription reaches this queue.
    async fn connect(&mut self) -> Result<(), Error>;

    /// Waits for between one and `max` deliveries, connecting first if need be.
    /// Fails as soon as the connection is lost. Dropping the future loses no message.
    async fn receive(&mut self, max: usize) -> Result<Vec<Delivery>, Error>;

    /// Stops fetching until the next `receive`, and hands back what was fetched ahead.
    /// Deliveries that are out can still be settled.
    async fn pause(&mut self);

    /// Whether the last contact with the back end worked. It is kept up to date while nobody
    /// calls `receive`, as far as the back end allows.
    fn health(&self) -> tokio::sync::watch::Receiver<Result<(), Error>>;
}

/// How many messages a queue holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Depth {
    pub waiting: u64,
    pub in_flight: u64,
}

/// A message that the back end keeps, and keeps from other consumers, until it is settled.
/// Settling consumes it. One that is dropped goes back to its queue.
pub struct Delivery {
    pub body: Bytes,
    pub attributes: Attributes,
    /// How often the back end handed this message out before.
    pub earlier_deliveries: u32,
    /// Why it was given up on, if it comes from a dead-letter queue that keeps reasons.
    pub dead_letter_reason: Option<String>,
    settle: Box<dyn Settle>,
}

/// A back end's half of a [`Delivery`].
#[async_trait]
pub trait Settle: Send + Sync {
    async fn ack(self: Box<Self>) -> Result<(), Error>;
    async fn release(self: Box<Self>) -> Result<(), Error>;
    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), Error>;
    fn set_aside(&mut self) {}
}

impl Delivery {
    pub fn new(
        body: Bytes,
        attributes: Attributes,
        earlier_deliveries: u32,
        settle: Box<dyn Settle>,
    ) -> Self {
        Self { body, attributes, earlier_deliveries, dead_letter_reason: None, settle }
    }

    /// Removes the message for good. After an error, expect it again.
    pub async fn ack(self) -> Result<(), Error> {
        self.settle.ack().await
    }

    /// Hands the message back, for any consumer, as soon as the back end allows.
    pub async fn release(self) -> Result<(), Error> {
        self.settle.release().await
    }

    /// Moves the message to its queue's dead-letter queue, with the reason. Where that cannot be
    /// done the message stays on its queue, and comes again only after a pause.
    pub async fn dead_letter(self, reason: &str) -> Result<(), Error> {
        self.settle.dead_letter(reason).await
    }

    /// Keeps the message, perhaps for hours, without counting it against the consumer's window.
    pub fn set_aside(&mut self) {
        self.settle.set_aside();
    }
}

/// The body holds a presigned URL, so it stays out.
impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("attributes", &self.attributes)
            .field("earlier_deliveries", &self.earlier_deliveries)
            .finish_non_exhaustive()
    }
}
