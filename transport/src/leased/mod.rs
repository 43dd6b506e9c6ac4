//! Consuming from a queue that hides a received message for a while, as SQS and MNS do.
//!
//! A back end supplies the calls of [`LeasedQueue`]. This module decides when to make them: it polls for
//! free places only, renews each lease from receipt to settlement, and gathers calls into batches.

mod batch;
mod lease;
mod poller;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use tokio_util::task::TaskTracker;

pub(crate) use self::batch::{BatchLimits, Batcher};
use crate::{Attributes, Consumer, Error, driven};

/// The calls of one queue. Each must time out by itself.
///
/// A batched call fails as a whole, or gives one result for each entry, in order.
#[async_trait]
pub(crate) trait LeasedQueue: Send + Sync + 'static {
    /// The most entries that a batched call takes.
    fn batch_size(&self) -> usize;

    /// Checks that the queue can be used, and returns how long a received message stays hidden.
    async fn check(&self) -> Result<Duration, Error>;

    /// One long poll, which may find nothing. `lease` is what `check` returned.
    async fn receive(&self, max: usize, lease: Duration) -> Result<Vec<Leased>, Error>;

    /// Hides each message for that long from now; zero asks to show it as soon as possible.
    /// An entry gives its new handle, if it has one, or `Refused` if the lease is lost for good.
    async fn hide(&self, entries: Vec<(String, Duration)>) -> Result<Vec<Hidden>, Error>;

    async fn delete(&self, handles: Vec<String>) -> Result<Vec<Result<(), Error>>, Error>;

    /// Sends a copy to the dead-letter queue. The reason is one short line.
    async fn copy_to_dead_letters(&self, message: &Contents, reason: &str) -> Result<(), Error>;
}

pub(crate) type Hidden = Result<Option<String>, Error>;

pub(crate) struct Leased {
    pub(crate) handle: String,
    pub(crate) contents: Contents,
    pub(crate) earlier_deliveries: u32,
    pub(crate) dead_letter_reason: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Contents {
    pub(crate) body: Bytes,
    pub(crate) attributes: Attributes,
}

/// Makes a back end's consumers, and keeps track of the settlements that they have under way.
#[derive(Default)]
pub(crate) struct Consumers {
    settling: TaskTracker,
}

impl Consumers {
    pub(crate) fn consumer(&self, queue: Arc<dyn LeasedQueue>, window: usize) -> Box<dyn Consumer> {
        let poller = poller::Poller::new(queue, window.max(1), self.settling.clone());
        driven::consumer(poller)
    }

    /// Waits, briefly, for deletes and releases that nobody else is waiting for.
    pub(crate) async fn flush(&self) {
        self.settling.close();
        let _ = tokio::time::timeout(Duration::from_secs(5), self.settling.wait()).await;
    }
}
