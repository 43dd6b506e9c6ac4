//! A consumer whose work is done by a task, the driver. The caller only waits for the driver's answers,
//! so dropping one of its futures interrupts nothing, and health stays current between calls.

use async_trait::async_trait;
use futures::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{Consumer, Delivery, Error};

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

/// Wakes watchers only on a change, and says whether there was one.
pub(crate) fn report(health: &Health, now: Result<(), Error>) -> bool {
    health.send_if_modified(|before| std::mem::replace(before, now.clone()) != now)
}

/// The driver starts on first use, and should end when its asks do.
pub(crate) fn consumer<F>(driver: impl FnOnce(mpsc::UnboundedReceiver<Ask>, Health) -> F) -> Box<dyn Consumer>
where
    F: Future<Output = ()> + Send + 'static,
{
    let (asks, inbox) = mpsc::unbounded_channel();
    let health = not_yet_connected();
    Box::new(Driven {
        asks,
        health: health.subscribe(),
        unstarted: Some(Box::pin(driver(inbox, health))),
        awaited: None,
        surplus: Vec::new(),
    })
}

struct Driven {
    asks: mpsc::UnboundedSender<Ask>,
    health: watch::Receiver<Result<(), Error>>,
    unstarted: Option<BoxFuture<'static, ()>>,
    /// The answer to a `receive`, kept for the next one if that is dropped.
    awaited: Option<oneshot::Receiver<Result<Vec<Delivery>, Error>>>,
    /// What a dropped `receive` asked for beyond what the next one wanted.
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
