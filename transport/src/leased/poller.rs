//! The driver of a consumer: it polls while there is demand.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::{BoxFuture, join_all};
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep_until, timeout_at};
use tokio_util::task::TaskTracker;

use super::LeasedQueue;
use super::lease::{Held, Leases};
use crate::driven::{self, Ask, Caller, Driver};
use crate::window::{Place, Window};
use crate::{Delivery, Error};

/// How many polls run at once, when there is a backlog and room for it.
const MAX_POLLS: usize = 8;
/// With a backlog, how long a poll waits for enough free places to fill a batch.
const GATHER: Duration = Duration::from_millis(100);
/// Keeps a server that does not hold long polls from being asked in a hot loop.
const SHORTEST_EMPTY_POLL: Duration = Duration::from_millis(250);
/// How often to make contact while nothing is polled, so that health stays current.
const IDLE_CHECK: Duration = Duration::from_secs(20);
/// A refusal comes at once, so a poll that has lasted this long has permission to receive.
const REFUSAL_TIME: Duration = Duration::from_secs(3);

pub(super) struct Poller {
    leases: Arc<Leases>,
    window: Window,
    /// A full poll: the back end's batch, or the window if that is smaller.
    batch: usize,
}

/// What a poll brought, and whether that was all it asked for.
type Polled = Result<(Vec<Delivery>, bool), Error>;

impl Poller {
    pub(super) fn new(queue: Arc<dyn LeasedQueue>, window: usize, settling: TaskTracker) -> Self {
        let batch = queue.batch_size().min(window);
        Self { leases: Arc::new(Leases::new(queue, window, settling)), window: Window::new(window), batch }
    }

    /// The caller has room for `max`, and for one more with each message that it settles meanwhile.
    async fn reserve(&self, max: usize, backlog: bool) -> Vec<Place> {
        let mut places = self.window.reserve(usize::MAX).await;
        let _not_asked_for = places.split_off(places.len().min(max).min(self.batch));
        let deadline = Instant::now() + GATHER;
        while backlog && places.len() < self.batch {
            let Ok(freed) = timeout_at(deadline, self.window.reserve(self.batch - places.len())).await else {
                break;
            };
            places.extend(freed);
        }
        places
    }

    /// The call runs in a task of its own. Cutting it off would leave messages hidden for a whole lease;
    /// this way, if the future is dropped, they are released.
    async fn poll(&self, places: Vec<Place>, lease: Duration) -> Polled {
        let (leases, max, started) = (self.leases.clone(), places.len(), Instant::now());
        let call = tokio::spawn(async move {
            let messages = leases.queue.receive(max, lease).await?;
            Ok(messages.into_iter().map(|message| Held::new(leases.clone(), message, lease)).collect())
        });
        let held: Vec<Held> = call.await.map_err(|_| driven::closed())??;
        if held.is_empty() {
            sleep_until(started + SHORTEST_EMPTY_POLL).await;
        }
        let is_full = held.len() >= max;
        Ok((held.into_iter().zip(places).map(|(message, place)| message.deliver(place)).collect(), is_full))
    }
}

#[async_trait]
impl Driver for Poller {
    type Contact = Duration;
    const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

    async fn open(&self) -> Result<Duration, Error> {
        self.leases.queue.check().await
    }

    async fn serve(&self, mut lease: Duration, caller: &mut Caller) -> Result<(), Error> {
        let mut reserving = FuturesUnordered::<BoxFuture<'_, Vec<Place>>>::new();
        let mut polls = FuturesUnordered::<BoxFuture<'_, Polled>>::new();
        let mut fetched: Vec<Delivery> = Vec::new();
        let (mut backlog, mut paused, mut contact) = (false, false, Instant::now());
        let mut asked = contact;
        loop {
            if let Some(demand) = caller.demand.take_if(|_| !fetched.is_empty()) {
                let _ = demand.answer.send(Ok(std::mem::take(&mut fetched)));
            }
            if let Some(demand) = &caller.demand {
                let worthwhile = if backlog { (demand.max / self.batch).clamp(1, MAX_POLLS) } else { 1 };
                if reserving.is_empty() && polls.len() < worthwhile {
                    reserving.push(Box::pin(self.reserve(demand.max, backlog)));
                }
            } else {
                reserving.clear();
            }
            tokio::select! {
                Some(places) = reserving.next() => {
                    asked = Instant::now();
                    polls.push(Box::pin(self.poll(places, lease)));
                }
                () = sleep_until(asked + REFUSAL_TIME), if caller.is_barred && !polls.is_empty() => caller.admitted(),
                Some(polled) = polls.next() => {
                    let (deliveries, is_full) = polled?;
                    caller.admitted();
                    (backlog, contact) = (is_full, Instant::now());
                    if !paused {
                        fetched.extend(deliveries);
                    }
                }
                ask = caller.next_ask() => match ask {
                    Some(Ask::Receive(demand)) => (caller.demand, paused) = (Some(demand), false),
                    Some(Ask::Connect(answer)) => drop(answer.send(Ok(()))),
                    Some(Ask::Pause(_done)) => {
                        (caller.demand, paused) = (None, true);
                        join_all(fetched.drain(..).map(Delivery::release)).await;
                    }
                    None => return Ok(()),
                },
                () = sleep_until(contact + IDLE_CHECK), if polls.is_empty() => {
                    (lease, contact) = (self.open().await?, Instant::now());
                }
            }
        }
    }
}
