//! Takes requests in: from the worker's queues, and at its web endpoints.
//!
//! With a store, every message is admitted to the ledger as it comes, with a slot or without, because only
//! there is its deadline watched and can any worker run it. A ledger in memory is this worker's alone, so
//! then it fetches only for free slots, and leaves the rest to others.

mod endpoint;
mod message;
mod order;
mod reading;

use std::sync::Arc;
use std::time::Duration;

use stackhand_protocol::Backoff;
use stackhand_transport::{Consumer, Delivery, Error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

pub(crate) use self::endpoint::routes as endpoint_routes;
use self::message::Message;
use self::order::AdmissionOrder;
use crate::Settings;
use crate::schedule::Scheduler;

/// Deliveries beyond those that hold a slot, so that messages still reach a store while every slot is taken.
const PASSING_MESSAGES: usize = 32;
/// Messages that may wait without a slot, where no store takes them over.
const WAITING_MESSAGES: usize = 1024;
/// A larger message counts as several, which bounds the bytes in hand.
const MESSAGE_BYTES: usize = 64 << 10;
const PAUSE_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Intake {
    scheduler: Arc<Scheduler>,
    settings: Settings,
    /// For the messages that are not settled, also while they wait without a slot.
    room: Arc<Semaphore>,
}

impl Intake {
    pub(crate) fn new(scheduler: Arc<Scheduler>, settings: Settings) -> Arc<Self> {
        let room = Arc::new(Semaphore::new(settings.concurrency + WAITING_MESSAGES));
        Arc::new(Self { scheduler, settings, room })
    }

    /// The most deliveries that one queue has out at once.
    pub(crate) fn window(&self) -> usize {
        self.settings.concurrency + if self.scheduler.ledger.is_durable() { PASSING_MESSAGES } else { 0 }
    }

    /// Takes from the queue at `index` in the settings. Returns the consumer when the worker drains.
    pub(crate) async fn run(
        self: Arc<Self>,
        index: usize,
        mut consumer: Box<dyn Consumer>,
    ) -> Box<dyn Consumer> {
        let (queue, draining) = (&self.scheduler.queues[index], &self.scheduler.lifecycle.draining);
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
        let (mut last_error, mut order) = (None, AdmissionOrder::default());
        while let Some(fetched) = draining.run_until_cancelled(self.fetch(queue, &mut *consumer)).await {
            match fetched {
                Ok(deliveries) => {
                    backoff.reset();
                    last_error = None;
                    for delivery in deliveries {
                        Box::new(Message::new(self.clone(), index, delivery)).start(&mut order).await;
                    }
                }
                Err(error) => {
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::error!(queue, %error, "cannot take messages; trying again");
                    }
                    draining.run_until_cancelled(sleep(backoff.next_delay())).await;
                }
            }
        }
        let _ = timeout(PAUSE_LIMIT, consumer.pause()).await;
        consumer
    }

    async fn fetch(&self, queue: &String, consumer: &mut dyn Consumer) -> Result<Vec<Delivery>, Error> {
        let Scheduler { ledger, ledger_health, full_queues, slots, .. } = &*self.scheduler;
        let (mut health, mut full_queues) = (ledger_health.clone(), full_queues.subscribe());
        loop {
            // Connecting declares the queue, which publishers need even while no work is taken.
            consumer.connect().await?;
            if health.borrow_and_update().is_err() {
                consumer.pause().await;
                let _ = health.wait_for(Result::is_ok).await;
            }
            if full_queues.borrow_and_update().contains(queue) {
                tracing::warn!(
                    queue,
                    "leaving messages in the queue, since limits.pending_operations of them wait in the ledger"
                );
                consumer.pause().await;
                let _ = full_queues.wait_for(|full| !full.contains(queue)).await;
                continue;
            }
            let receive = async {
                drop(self.room.acquire().await);
                let wanted = if ledger.is_durable() { self.window() } else { slots.until_free().await };
                consumer.receive(wanted.min(self.room.available_permits()).max(1)).await
            };
            tokio::select! {
                biased;
                received = receive => return received,
                Ok(()) = health.changed() => {}
                _ = full_queues.changed() => {}
            }
        }
    }

    /// Takes the room for a message of `bytes`, or what is left of it.
    fn hold(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let wanted = bytes.div_ceil(MESSAGE_BYTES).min(self.room.available_permits()).max(1);
        self.room.clone().try_acquire_many_owned(wanted as u32).ok()
    }
}
