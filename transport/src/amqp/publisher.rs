//! Publishes with pipelined confirms.
//!
//! Each exchange has an *outlet*: a channel, and a task that owns it. A missing exchange closes the channel
//! that named it, and so fails only the publishes that were bound to fail.

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::{BoxFuture, MaybeDone, maybe_done, poll_immediate};
use lapin::message::BasicReturnMessage;
use lapin::options::{BasicPublishOptions, ConfirmSelectOptions};
use lapin::{BasicProperties, Channel, Confirmation, Connection};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::link::{Link, TIMEOUT, channel_exception, is_missing};
use crate::driven::{self, Answer};
use crate::{Error, lock, named};

/// Well below the broker's limit on the channels of a connection.
const MAX_OUTLETS: usize = 256;
/// Routes to the queue that the routing key names.
pub(super) const DEFAULT_EXCHANGE: &str = "";

#[derive(Clone)]
pub(super) struct Outgoing {
    pub(super) routing_key: String,
    pub(super) body: Bytes,
    pub(super) properties: BasicProperties,
}

type Queued = (Outgoing, Answer<()>);

pub(super) struct Outlets {
    link: Arc<Link>,
    by_exchange: Mutex<HashMap<String, mpsc::UnboundedSender<Queued>>>,
}

impl Outlets {
    pub(super) fn new(link: Arc<Link>) -> Self {
        Self { link, by_exchange: Mutex::default() }
    }

    pub(super) async fn publish(&self, exchange: &str, message: Outgoing) -> Result<(), Error> {
        let (answer, answered) = oneshot::channel();
        self.outlet(exchange).send((message, answer)).map_err(|_| driven::closed())?;
        let answer = self.link.wait(answered, "no confirm came; it may be short of memory or disk").await?;
        answer.map_err(|_| driven::closed())?
    }

    fn outlet(&self, exchange: &str) -> mpsc::UnboundedSender<Queued> {
        let mut outlets = lock(&self.by_exchange);
        if let Some(outlet) = outlets.get(exchange).filter(|outlet| !outlet.is_closed()) {
            return outlet.clone();
        }
        if outlets.len() >= MAX_OUTLETS {
            // Each finishes what it has, then ends.
            outlets.clear();
        }
        let (outlet, publishes) = mpsc::unbounded_channel();
        tokio::spawn(Outlet { link: self.link.clone(), exchange: exchange.to_owned(), publishes }.run());
        outlets.insert(exchange.to_owned(), outlet.clone());
        outlet
    }

    pub(super) async fn close(&self) {
        self.link.close().await;
    }
}

struct Outlet {
    link: Arc<Link>,
    exchange: String,
    publishes: mpsc::UnboundedReceiver<Queued>,
}

impl Outlet {
    async fn run(mut self) {
        let mut carried = None;
        loop {
            let next = if carried.is_some() { carried.take() } else { self.publishes.recv().await };
            let Some(first) = next else { return };
            match self.open().await {
                Ok((connection, channel)) => carried = self.serve(&connection, &channel, first).await,
                Err(error) => {
                    let waiting = std::iter::from_fn(|| self.publishes.try_recv().ok());
                    for (_, answer) in std::iter::once(first).chain(waiting) {
                        let _ = answer.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    async fn open(&self) -> Result<(Arc<Connection>, Channel), Error> {
        let connection = self.link.connection().await?;
        self.check_unblocked(&connection)?;
        let channel = self.link.call(connection.create_channel()).await?;
        self.link.call(channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok((connection, channel))
    }

    /// What is written to a blocked connection would pile up in memory.
    fn check_unblocked(&self, connection: &Connection) -> Result<(), Error> {
        if connection.status().blocked() {
            return Err(self.link.unavailable("it blocks publishers, being short of memory or disk"));
        }
        Ok(())
    }

    /// Publishes until the channel closes or the publishes end. Returns a publish that came too late for the channel.
    async fn serve(&mut self, connection: &Connection, channel: &Channel, first: Queued) -> Option<Queued> {
        let mut unconfirmed = Unconfirmed::default();
        unconfirmed.start(channel, &self.exchange, first).await;
        let carried = loop {
            tokio::select! {
                biased;
                verdicts = poll_fn(|cx| unconfirmed.poll(cx)) => self.answer(verdicts),
                publish = self.publishes.recv() => match publish {
                    // Its caller has given up.
                    Some((_, answer)) if answer.is_closed() => {}
                    Some(publish) if channel.status().connected() => match self.check_unblocked(connection) {
                        Ok(()) => unconfirmed.start(channel, &self.exchange, publish).await,
                        Err(blocked) => drop(publish.1.send(Err(blocked))),
                    },
                    late => break late,
                },
            }
        };
        // A connection that is closing has been given up, and new publishes must not wait for its confirms.
        while !unconfirmed.publishes.is_empty() && !connection.status().closing() {
            let Ok(verdicts) = timeout(TIMEOUT, poll_fn(|cx| unconfirmed.poll(cx))).await else { break };
            self.answer(verdicts);
        }
        for publish in unconfirmed.publishes {
            let _ = publish.answer.send(Err(self.link.silent()));
        }
        carried
    }

    fn answer(&self, verdicts: Vec<(Publish, Verdict)>) {
        for (Publish { routing_key, body, answer, .. }, verdict) in verdicts {
            let _ = answer.send(match verdict {
                Verdict::Stored => Ok(()),
                Verdict::Returned if self.exchange.is_empty() => Err(named::no_such_queue(&routing_key)),
                Verdict::Returned => Err(named::unbound(&self.exchange, &routing_key)),
                Verdict::Rejected => Err(self.link.unavailable("a queue is full or has no leader")),
                Verdict::Failed(error) => Err(self.explain(&error, body.len())),
            });
        }
    }

    fn explain(&self, error: &lapin::Error, size: usize) -> Error {
        match channel_exception(error) {
            Some(_) if is_missing(error) => named::no_such_topic(&self.exchange),
            Some((_, text)) if text.contains(&format!("message size {size} ")) => {
                Error::Refused(format!("a message of {size} bytes is too large for RabbitMQ: {text}"))
            }
            _ => self.link.explain(error),
        }
    }
}

struct Publish {
    routing_key: String,
    body: Bytes,
    answer: Answer<()>,
    confirm: MaybeDone<BoxFuture<'static, lapin::Result<Confirmation>>>,
}

#[derive(Debug)]
enum Verdict {
    Stored,
    Returned,
    Rejected,
    Failed(lapin::Error),
}

/// The publishes in flight on one channel, oldest first.
///
/// lapin pins a returned message to whichever confirm it completes next, which may be another publish's.
/// Returns do come in order, though, each before its own confirm. So once a publish and all before it are
/// confirmed, its return, if it has one, is on some completed confirm. It is then known by its content.
#[derive(Default)]
struct Unconfirmed {
    publishes: VecDeque<Publish>,
    returned: VecDeque<BasicReturnMessage>,
    /// Why the broker closed the channel. A publish that raced with that learns only that it is closed.
    exception: Option<lapin::Error>,
}

impl Unconfirmed {
    async fn start(&mut self, channel: &Channel, exchange: &str, (message, answer): Queued) {
        let Outgoing { routing_key, body, properties } = message;
        let (channel, payload) = (channel.clone(), body.clone());
        let (exchange, key) = (exchange.into(), routing_key.as_str().into());
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let mut confirm: MaybeDone<BoxFuture<'static, _>> = maybe_done(Box::pin(async move {
            channel.basic_publish(exchange, key, options, &payload, properties).await?.await
        }));
        // The first poll takes the message's place on the channel.
        poll_immediate(&mut confirm).await;
        self.publishes.push_back(Publish { routing_key, body, answer, confirm });
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Vec<(Publish, Verdict)>> {
        let mut is_done = |publish: &mut Publish| Pin::new(&mut publish.confirm).poll(cx).is_ready();
        let done = self.publishes.iter_mut().map(&mut is_done).take_while(|done| *done).count();
        if done == 0 {
            return Poll::Pending;
        }
        for publish in &mut self.publishes {
            is_done(publish);
            match Pin::new(&mut publish.confirm).output_mut() {
                Some(Ok(Confirmation::Ack(returned) | Confirmation::Nack(returned))) => {
                    self.returned.extend(returned.take());
                }
                Some(Err(error)) if error.is_amqp_error() => self.exception = Some(error.clone()),
                _ => {}
            }
        }
        let confirmed: Vec<_> = self.publishes.drain(..done).collect();
        Poll::Ready(confirmed.into_iter().map(|publish| self.judge(publish)).collect())
    }

    fn judge(&mut self, mut publish: Publish) -> (Publish, Verdict) {
        let is_its_return = |returned: &BasicReturnMessage| {
            returned.routing_key.as_str() == publish.routing_key && returned.data == publish.body
        };
        let returned = self.returned.iter().position(is_its_return).and_then(|at| self.returned.remove(at));
        let verdict = match Pin::new(&mut publish.confirm).take_output() {
            _ if returned.is_some() => Verdict::Returned,
            Some(Ok(Confirmation::Ack(_))) => Verdict::Stored,
            Some(Err(error)) => Verdict::Failed(self.exception.clone().unwrap_or(error)),
            _ => Verdict::Rejected,
        };
        (publish, verdict)
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use lapin::message::Delivery;

    use super::*;

    /// Adds a publish, and returns the way to confirm it, with or without some returned body.
    fn publish(unconfirmed: &mut Unconfirmed, body: &'static str) -> oneshot::Sender<Option<&'static str>> {
        let (confirm, confirmed) = oneshot::channel::<Option<&str>>();
        let as_return = |body: &str| BasicReturnMessage {
            delivery: Delivery::mock(0, "".into(), "key".into(), false, body.into()),
            reply_code: 312,
            reply_text: "NO_ROUTE".into(),
        };
        unconfirmed.publishes.push_back(Publish {
            routing_key: "key".into(),
            body: body.into(),
            answer: oneshot::channel().0,
            confirm: maybe_done(Box::pin(async move {
                Ok(Confirmation::Ack(confirmed.await.unwrap().map(as_return)))
            })),
        });
        confirm
    }

    fn verdicts(unconfirmed: &mut Unconfirmed) -> Vec<String> {
        let Poll::Ready(judged) = unconfirmed.poll(&mut Context::from_waker(Waker::noop())) else {
            return vec![];
        };
        judged.into_iter().map(|(_, verdict)| format!("{verdict:?}")).collect()
    }

    #[test]
    fn a_return_pinned_to_an_earlier_publish_fails_its_own() {
        let mut unconfirmed = Unconfirmed::default();
        let [routed, lost] = ["routed", "lost"].map(|body| publish(&mut unconfirmed, body));
        routed.send(Some("lost")).unwrap();
        assert_eq!(verdicts(&mut unconfirmed), ["Stored"]);
        lost.send(None).unwrap();
        assert_eq!(verdicts(&mut unconfirmed), ["Returned"]);
    }

    #[test]
    fn a_return_pinned_to_a_later_publish_fails_its_own() {
        let mut unconfirmed = Unconfirmed::default();
        let [lost, slow, routed] = ["lost", "slow", "routed"].map(|body| publish(&mut unconfirmed, body));
        routed.send(Some("lost")).unwrap();
        assert!(verdicts(&mut unconfirmed).is_empty());
        lost.send(None).unwrap();
        assert_eq!(verdicts(&mut unconfirmed), ["Returned"]);
        slow.send(None).unwrap();
        assert_eq!(verdicts(&mut unconfirmed), ["Stored", "Stored"]);
    }
}
