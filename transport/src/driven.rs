//! A consumer whose work is done by a task, the driver. The caller only waits for the driver's answers,
//! so dropping one of its futures interrupts nothing, and health stays current between calls.

use std::time::Duration;

use async_trait::async_trait;
use futures::future::{BoxFuture, join_all};
use stackhand_protocol::Backoff;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};

use crate::{Consumer, Delivery, Error};

/// Contact that lasted this long was a success, so the next failure is retried promptly.
const STABLE: Duration = Duration::from_secs(5);

pub(crate) type Answer<T> = oneshot::Sender<Result<T, Error>>;
pub(crate) type Health = watch::Sender<Result<(), Error>>;

pub(crate) enum Ask {
    Connect(Answer<()>),
    /// At most one is open at a time. A `Pause` withdraws it.
    Receive(Demand),
    Pause(oneshot::Sender<()>),
}

pub(crate) struct Demand {
    pub(crate) max: usize,
    pub(crate) answer: Answer<Vec<Delivery>>,
}

pub(crate) fn not_yet_connected() -> Health {
    Health::new(Err(Error::Unavailable("not connected yet".into())))
}

/// Wakes watchers only on a change.
pub(crate) fn report(health: &Health, now: Result<(), Error>) {
    health.send_if_modified(|before| std::mem::replace(before, now.clone()) != now);
}

#[async_trait]
pub(crate) trait Driver: Send + Sync + 'static {
    type Contact: Send;
    const LONGEST_BACKOFF: Duration;

    /// Connects, and declares or checks the queue.
    async fn open(&self) -> Result<Self::Contact, Error>;

    /// Answers the caller until contact is lost, or returns `Ok` when the consumer is dropped.
    async fn serve(&self, contact: Self::Contact, caller: &mut Caller) -> Result<(), Error>;
}

/// What the consumer's owner is waiting for.
pub(crate) struct Caller {
    asks: mpsc::UnboundedReceiver<Ask>,
    health: Health,
    connecting: Vec<Answer<()>>,
    pub(crate) demand: Option<Demand>,
    /// Receiving was refused. An account may be allowed to see a queue but not to read it, so health stays
    /// bad after a reconnect, until a receive works.
    pub(crate) is_barred: bool,
}

impl Caller {
    /// `None` once the consumer is dropped.
    pub(crate) async fn next_ask(&mut self) -> Option<Ask> {
        self.asks.recv().await
    }

    /// The back end has let this consumer receive.
    pub(crate) fn admitted(&mut self) {
        if std::mem::take(&mut self.is_barred) {
            report(&self.health, Ok(()));
        }
    }

    /// Takes asks while there is no contact, until `work` is done. `None` if the consumer is dropped.
    async fn attend<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Some(done),
                ask = self.asks.recv() => match ask? {
                    Ask::Connect(answer) => self.connecting.push(answer),
                    Ask::Receive(demand) => self.demand = Some(demand),
                    Ask::Pause(_done) => self.demand = None,
                },
            }
        }
    }

    fn tell(&mut self, state: &Result<(), Error>) {
        if state.is_err() || !self.is_barred {
            report(&self.health, state.clone());
        }
        for answer in self.connecting.drain(..) {
            let _ = answer.send(state.clone());
        }
        if let Err(error) = state
            && let Some(demand) = self.demand.take()
        {
            let _ = demand.answer.send(Err(error.clone()));
        }
    }
}

async fn drive<D: Driver>(driver: D, mut caller: Caller) {
    let mut backoff = Backoff::new(Duration::from_millis(100), D::LONGEST_BACKOFF);
    while let Some(opened) = caller.attend(driver.open()).await {
        let since = Instant::now();
        let served = match opened {
            Ok(contact) => {
                caller.tell(&Ok(()));
                let served = driver.serve(contact, &mut caller).await;
                // If the queue can still be opened, only receiving is refused. If it cannot, as when it was
                // deleted, the next successful open restores health.
                if matches!(served, Err(Error::Refused(_))) && !caller.is_barred {
                    caller.is_barred = matches!(caller.attend(driver.open()).await, Some(Ok(_)));
                }
                served
            }
            Err(error) => Err(error),
        };
        if served.is_ok() {
            return;
        }
        caller.tell(&served);
        if since.elapsed() > STABLE {
            backoff.reset();
        }
        if caller.attend(sleep(backoff.next_delay())).await.is_none() {
            return;
        }
    }
}

/// The driver starts on first use.
pub(crate) fn consumer(driver: impl Driver) -> Box<dyn Consumer> {
    let (asks, inbox) = mpsc::unbounded_channel();
    let caller = Caller {
        asks: inbox,
        health: not_yet_connected(),
        connecting: Vec::new(),
        demand: None,
        is_barred: false,
    };
    Box::new(Driven {
        asks,
        health: caller.health.subscribe(),
        unstarted: Some(Box::pin(drive(driver, caller))),
        awaited: None,
        surplus: Vec::new(),
    })
}

struct Driven {
    asks: mpsc::UnboundedSender<Ask>,
    health: watch::Receiver<Result<(), Error>>,
    unstarted: Option<BoxFuture<'static, ()>>,
    /// Where the driver answers a `receive`. If that future is dropped, the next `receive` waits here.
    awaited: Option<oneshot::Receiver<Result<Vec<Delivery>, Error>>>,
    /// What was fetched beyond what the last `receive` wanted.
    surplus: Vec<Delivery>,
}

impl Driven {
    fn ask<T>(&mut self, ask: impl FnOnce(oneshot::Sender<T>) -> Ask) -> oneshot::Receiver<T> {
        if let Some(driver) = self.unstarted.take() {
            tokio::spawn(driver);
        }
        let (answer, answered) = oneshot::channel();
        // Without a driver the answer is dropped, which its receiver reports.
        let _ = self.asks.send(ask(answer));
        answered
    }
}

pub(crate) fn closed() -> Error {
    Error::Unavailable("the transport is closed".into())
}

#[async_trait]
impl Consumer for Driven {
    async fn connect(&mut self) -> Result<(), Error> {
        self.ask(Ask::Connect).await.map_err(|_| closed())?
    }

    async fn receive(&mut self, max: usize) -> Result<Vec<Delivery>, Error> {
        let max = max.max(1);
        if self.surplus.is_empty() {
            let awaited = match self.awaited.take() {
                Some(awaited) => awaited,
                None => self.ask(|answer| Ask::Receive(Demand { max, answer })),
            };
            let answer = self.awaited.insert(awaited).await;
            self.awaited = None;
            self.surplus = answer.map_err(|_| closed())??;
        }
        let rest = self.surplus.split_off(max.min(self.surplus.len()));
        Ok(std::mem::replace(&mut self.surplus, rest))
    }

    async fn pause(&mut self) {
        if self.unstarted.is_some() {
            return;
        }
        let (awaited, mut unwanted) = (self.awaited.take(), std::mem::take(&mut self.surplus));
        let _ = self.ask(Ask::Pause).await;
        if let Some(Ok(Ok(fetched))) = awaited.map(|mut awaited| awaited.try_recv()) {
            unwanted.extend(fetched);
        }
        // A message that cannot be handed back returns by itself, only later.
        join_all(unwanted.into_iter().map(Delivery::release)).await;
    }

    fn health(&self) -> watch::Receiver<Result<(), Error>> {
        self.health.clone()
    }
}
