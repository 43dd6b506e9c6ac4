//! The life of one received message. A task renews its lease and then settles it, one call at a time, so
//! that no call uses a handle that a renewal has replaced.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use stackhand_protocol::Backoff;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::{BatchLimits, Batcher, Contents, Hidden, Leased, LeasedQueue};
use crate::driven::{self, Answer};
use crate::window::Place;
use crate::{Delivery, Error, Settle, dead_letter};

/// How long a delete waits to share a batch. The reply has been sent by then, so this delays only a place.
const DELETE_LINGER: Duration = Duration::from_millis(100);
const HIDE_LINGER: Duration = Duration::from_millis(10);

/// What the leases of one consumer share.
pub(super) struct Leases {
    pub(super) queue: Arc<dyn LeasedQueue>,
    hides: Batcher<(String, Duration), Hidden>,
    deletes: Batcher<String, Result<(), Error>>,
    settling: TaskTracker,
    epoch: Instant,
}

impl Leases {
    pub(super) fn new(queue: Arc<dyn LeasedQueue>, window: usize, settling: TaskTracker) -> Self {
        let size = queue.batch_size();
        let limits = |entries, linger| BatchLimits { entries, bytes: usize::MAX, linger };
        let (hiding, deleting) = (queue.clone(), queue.clone());
        let hides = Batcher::new(limits(size, HIDE_LINGER), move |entries| {
            let queue = hiding.clone();
            async move { queue.hide(entries).await }
        });
        let deletes = Batcher::new(limits(size.min(window), DELETE_LINGER), move |handles| {
            let queue = deleting.clone();
            async move { queue.delete(handles).await }
        });
        Self { queue, hides, deletes, settling, epoch: Instant::now() }
    }

    /// Between a quarter and half of the way through a lease. Times are rounded to a common interval, so
    /// that renewals share calls.
    fn renewal_time(&self, start: Instant, lease: Duration) -> Instant {
        let beat = (lease / 4).max(Duration::from_millis(1));
        let beats = (start - self.epoch).div_duration_f64(beat) as u32;
        self.epoch + beat * beats.saturating_add(2)
    }
}

enum Settlement {
    Delete,
    Release,
}

struct Order {
    settlement: Settlement,
    answer: Answer<()>,
    _under_way: TaskTrackerToken,
}

/// A message whose lease is being renewed. Dropping it releases the message.
pub(super) struct Held {
    leases: Arc<Leases>,
    contents: Contents,
    earlier_deliveries: u32,
    dead_letter_reason: Option<String>,
    orders: Option<oneshot::Sender<Order>>,
    place: Option<Place>,
}

impl Held {
    pub(super) fn new(leases: Arc<Leases>, message: Leased, lease: Duration) -> Self {
        let Leased { handle, contents, earlier_deliveries, dead_letter_reason } = message;
        let (orders, order) = oneshot::channel();
        tokio::spawn(keep(leases.clone(), handle, lease, order));
        Self { leases, contents, earlier_deliveries, dead_letter_reason, orders: Some(orders), place: None }
    }

    pub(super) fn deliver(mut self, place: Place) -> Delivery {
        self.place = Some(place);
        let (Contents { body, attributes }, reason) = (self.contents.clone(), self.dead_letter_reason.take());
        let mut delivery = Delivery::new(body, attributes, self.earlier_deliveries, Box::new(self));
        delivery.dead_letter_reason = reason;
        delivery
    }

    fn order(&mut self, settlement: Settlement) -> oneshot::Receiver<Result<(), Error>> {
        let (answer, answered) = oneshot::channel();
        if let Some(orders) = self.orders.take() {
            let _ = orders.send(Order { settlement, answer, _under_way: self.leases.settling.token() });
        }
        answered
    }
}

async fn keep(leases: Arc<Leases>, mut handle: String, lease: Duration, mut order: oneshot::Receiver<Order>) {
    let mut renew_at = leases.renewal_time(Instant::now(), lease);
    let mut backoff = Backoff::new(lease / 16, lease / 2);
    let order = loop {
        tokio::select! {
            biased;
            order = &mut order => break order,
            () = sleep_until(renew_at) => {}
        }
        let asked = Instant::now();
        match leases.hides.submit((handle.clone(), lease), 0).await {
            Ok(Ok(new_handle)) => {
                handle = new_handle.unwrap_or(handle);
                renew_at = leases.renewal_time(asked, lease);
                backoff.reset();
            }
            Ok(Err(Error::Refused(why))) => {
                tracing::warn!(why, "a message's lease is lost, so it may be delivered again");
                break order.await;
            }
            Ok(Err(error)) | Err(error) => {
                tracing::warn!(%error, "a message's lease could not be renewed; trying again");
                renew_at = Instant::now() + backoff.next_delay();
            }
        }
    };
    let Ok(order) = order else { return };
    let settled = match order.settlement {
        Settlement::Delete => leases.deletes.submit(handle, 0).await.flatten(),
        Settlement::Release => leases.hides.submit((handle, Duration::ZERO), 0).await.flatten().map(drop),
    };
    let _ = order.answer.send(settled);
}

#[async_trait]
impl Settle for Held {
    async fn ack(mut self: Box<Self>) -> Result<(), Error> {
        self.order(Settlement::Delete).await.map_err(|_| driven::closed())?
    }

    async fn release(mut self: Box<Self>) -> Result<(), Error> {
        self.order(Settlement::Release).await.map_err(|_| driven::closed())?
    }

    async fn dead_letter(self: Box<Self>, reason: &str) -> Result<(), Error> {
        match self.leases.queue.copy_to_dead_letters(&self.contents, &dead_letter::reason(reason)).await {
            Ok(()) => self.ack().await,
            Err(error) => Err(dead_letter::release_after_pause(self, error)),
        }
    }

    fn set_aside(&mut self) {
        self.place = None;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.order(Settlement::Release);
    }
}
