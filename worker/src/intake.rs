//! Fetches from one queue, as far as there are free slots and the ledger can be reached.

use std::sync::Arc;
use std::time::Duration;

use stackhand_protocol::Backoff;
use stackhand_transport::{Consumer, Delivery, Error};
use tokio::time::{Instant, sleep, timeout_at};

use crate::admission_order::AdmissionOrder;
use crate::context::Context;
use crate::message::Message;

/// Another queue may have taken the slots that a fetch was made for. After this long the
/// messages go to the ledger without one, where their deadlines are watched.
const SLOT_PATIENCE: Duration = Duration::from_secs(1);
const PAUSE_LIMIT: Duration = Duration::from_secs(1);

/// Returns the consumer when the worker drains.
pub(crate) async fn run(
    context: Arc<Context>,
    index: usize,
    mut consumer: Box<dyn Consumer>,
) -> Box<dyn Consumer> {
    let queue = &context.queues[index];
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let (mut last_error, mut order) = (None, AdmissionOrder::default());
    while let Some(fetched) = context.draining.run_until_cancelled(fetch(&context, &mut *consumer)).await {
        match fetched {
            Ok(deliveries) => {
                backoff.reset();
                last_error = None;
                start(&context, index, deliveries, &mut order).await;
            }
            Err(error) => {
                if last_error.replace(error.clone()).as_ref() != Some(&error) {
                    tracing::error!(queue, %error, "cannot take messages; trying again");
                }
                context.draining.run_until_cancelled(sleep(backoff.next_delay())).await;
            }
        }
    }
    let _ = tokio::time::timeout(PAUSE_LIMIT, consumer.pause()).await;
    consumer
}

async fn fetch(context: &Context, consumer: &mut dyn Consumer) -> Result<Vec<Delivery>, Error> {
    let mut ledger_health = context.ledger_health.subscribe();
    loop {
        // Connecting declares the queue, which publishers need even while no work is taken.
        consumer.connect().await?;
        if ledger_health.borrow_and_update().is_err() {
            consumer.pause().await;
            let _ = ledger_health.wait_for(Result::is_ok).await;
        }
        let receive = async {
            drop(context.held_messages.acquire().await);
            let slot = context.slots.acquire().await;
            let free = (1 + context.slots.available_permits()).min(context.held_messages.available_permits());
            drop(slot);
            consumer.receive(free.max(1)).await
        };
        tokio::select! {
            received = receive => return received,
            _ = ledger_health.changed() => {}
        }
    }
}

async fn start(context: &Arc<Context>, index: usize, deliveries: Vec<Delivery>, order: &mut AdmissionOrder) {
    let patience = Instant::now() + SLOT_PATIENCE;
    for delivery in deliveries {
        let held = context.held_messages.clone().try_acquire_owned().ok();
        let slot =
            timeout_at(patience, context.slots.clone().acquire_owned()).await.ok().and_then(Result::ok);
        let message = Box::new(Message::new(context.clone(), index, delivery, held));
        message.start(slot, order);
    }
}
