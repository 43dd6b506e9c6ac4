//! The driver of a consumer: it keeps a channel open, and subscribes while there is demand.
//!
//! The broker counts a message that is set aside against its subscription's prefetch for as long as it is
//! unsettled. So a subscription that such messages have starved is cancelled, and a new one brings fresh
//! credit. Messages stay with the channel meanwhile. A subscription starts only when nothing is fetched
//! ahead, which keeps that within one window.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use lapin::Channel;
use lapin::options::{BasicCancelOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::types::FieldTable;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::acks::Acks;
use super::delivery::{Credit, Received};
use super::{Broker, topology};
use crate::Error;
use crate::driven::{self, Ask, Caller, Demand, Driver};
use crate::named::Topology;
use crate::window::{Place, Window};

/// How often to look at the channel, and to win back credit that is not worth a round trip at once.
const TICK: Duration = Duration::from_millis(250);
/// How often to ask whether the queue is still there, while no subscription would be told.
const QUEUE_CHECK: Duration = Duration::from_secs(5);
/// How long a subscription may bring nothing before its node is put to the test.
const LONGEST_QUIET: Duration = Duration::from_secs(10);

pub(super) fn consumer(broker: Arc<Broker>, topology: Topology, window: usize) -> Box<dyn crate::Consumer> {
    let prefetch = u16::try_from(window.max(1)).unwrap_or(u16::MAX);
    driven::consumer(Source { broker, topology, prefetch, window: Window::new(window) })
}

struct Source {
    broker: Arc<Broker>,
    topology: Topology,
    prefetch: u16,
    window: Window,
}

#[async_trait]
impl Driver for Source {
    type Contact = Channel;
    const LONGEST_BACKOFF: Duration = Duration::from_secs(3);

    async fn open(&self) -> Result<Channel, Error> {
        let link = &self.broker.consuming;
        topology::declare(link, &self.topology).await?;
        let channel = link.channel().await?;
        link.call(channel.basic_qos(self.prefetch, BasicQosOptions { global: false })).await?;
        Ok(channel)
    }

    async fn serve(&self, channel: Channel, caller: &mut Caller) -> Result<(), Error> {
        let acks = Acks::start(self.broker.consuming.clone(), channel.clone(), self.prefetch).into();
        let session = Session {
            source: self,
            channel: channel.clone(),
            acks,
            subscribed: None,
            ahead: VecDeque::new(),
        };
        session.serve(caller).await.inspect_err(|_| {
            // Deliveries that are out would keep it open, and with it any message that nobody now reads.
            let link = self.broker.consuming.clone();
            tokio::spawn(
                async move { link.call(channel.close(REPLY_SUCCESS, "starting over".into())).await },
            );
        })
    }
}

/// The life of one channel.
struct Session<'a> {
    source: &'a Source,
    channel: Channel,
    acks: Arc<Acks>,
    subscribed: Option<Subscribed>,
    /// Fetched, and not yet asked for.
    ahead: VecDeque<Received>,
}

struct Subscribed {
    messages: lapin::Consumer,
    credit: Arc<Credit>,
    quiet_since: Instant,
}

enum News {
    Message(Box<Received>),
    SetAside,
    Cancelled,
    Failed(lapin::Error),
}

impl Subscribed {
    async fn next(this: &mut Option<Self>) -> News {
        let Some(Self { messages, credit, quiet_since }) = this else { return pending().await };
        tokio::select! {
            biased;
            message = messages.next() => match message {
                Some(Ok(message)) => {
                    *quiet_since = Instant::now();
                    News::Message(Box::new(Received::new(credit.clone(), message)))
                }
                Some(Err(error)) => News::Failed(error),
                None => News::Cancelled,
            },
            () = credit.more_set_aside.notified() => News::SetAside,
        }
    }
}

impl Session<'_> {
    async fn serve(mut self, caller: &mut Caller) -> Result<(), Error> {
        let Source { broker, window, prefetch, .. } = self.source;
        let mut tick = interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut checked = Instant::now();
        loop {
            let max = caller.demand.as_ref().map(|demand| demand.max);
            let can_act = max.is_some() && (!self.ahead.is_empty() || self.subscribed.is_none());
            // Messages come before demand, so that a burst is handed over as one batch.
            tokio::select! {
                biased;
                event = Subscribed::next(&mut self.subscribed) => self.on(event).await?,
                ask = caller.next_ask() => match ask {
                    Some(Ask::Receive(demand)) => caller.demand = Some(demand),
                    Some(Ask::Connect(answer)) => {
                        let _ = answer.send(self.check_channel());
                        self.check_channel()?;
                    }
                    Some(Ask::Pause(_done)) => {
                        caller.demand = None;
                        self.hand_back().await?;
                    }
                    None => return self.hand_back().await.or(Ok(())),
                },
                places = window.reserve(max.unwrap_or(1).min(self.ahead.len())), if can_act => {
                    self.meet(&mut caller.demand, places).await?;
                    caller.admitted();
                }
                _ = tick.tick() => {
                    self.check_channel()?;
                    self.cancel_if_starved(&caller.demand, 1).await?;
                    self.cancel_if_quiet(&caller.demand).await?;
                    if self.subscribed.is_none() && checked.elapsed() > QUEUE_CHECK {
                        checked = Instant::now();
                        if topology::ready_messages(&broker.consuming, self.queue()).await?.is_none() {
                            self.declare_again().await?;
                        }
                    }
                }
            }
            self.cancel_if_starved(&caller.demand, usize::from(*prefetch).div_ceil(4)).await?;
        }
    }

    fn queue(&self) -> &str {
        &self.source.topology.queue
    }

    fn check_channel(&self) -> Result<(), Error> {
        if self.channel.status().connected() {
            return Ok(());
        }
        Err(self.source.broker.consuming.unavailable("the channel or its connection closed"))
    }

    async fn on(&mut self, event: News) -> Result<(), Error> {
        match event {
            News::Message(message) => self.ahead.push_back(*message),
            News::SetAside => {}
            News::Failed(error) => return Err(self.source.broker.consuming.explain(&error)),
            // The queue was deleted or, from 4.3 on, an acknowledgement was overdue.
            News::Cancelled => {
                self.subscribed = None;
                self.check_channel()?;
                self.hand_back().await?;
                sleep(TICK).await;
                self.declare_again().await?;
            }
        }
        Ok(())
    }

    async fn declare_again(&self) -> Result<(), Error> {
        tracing::warn!(
            queue = self.queue(),
            "RabbitMQ dropped the queue or the subscription; declaring again"
        );
        topology::declare(&self.source.broker.consuming, &self.source.topology).await
    }

    async fn meet(&mut self, demand: &mut Option<Demand>, places: Vec<Place>) -> Result<(), Error> {
        if self.ahead.is_empty() {
            return self.subscribe().await;
        }
        if let Some(demand) = demand.take() {
            let messages = self.ahead.drain(..places.len()).zip(places);
            let _ = demand.answer.send(Ok(messages.map(|(message, place)| message.deliver(place)).collect()));
        }
        Ok(())
    }

    async fn subscribe(&mut self) -> Result<(), Error> {
        let broker = &self.source.broker;
        let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
        let consuming = self.channel.basic_consume(self.queue().into(), "".into(), options, arguments);
        let messages = broker.consuming.call(consuming).await?;
        let credit = broker.credit(self.queue(), &self.channel, self.acks.clone());
        self.subscribed = Some(Subscribed { messages, credit, quiet_since: Instant::now() });
        Ok(())
    }

    /// Cancels if the caller waits in vain, and at least `worth` of the credit is set aside.
    async fn cancel_if_starved(&mut self, demand: &Option<Demand>, worth: usize) -> Result<(), Error> {
        let is_spent = |Subscribed { credit, .. }: &Subscribed| {
            credit.unsettled.load(Relaxed) >= self.source.prefetch.into()
                && credit.set_aside.load(Relaxed) >= worth
        };
        if demand.is_some() && self.ahead.is_empty() && self.subscribed.as_ref().is_some_and(is_spent) {
            self.cancel().await?;
        }
        Ok(())
    }

    /// A node that is cut off from its peers delivers nothing, and says nothing. Subscribing anew needs a
    /// majority of the queue's replicas, so such a node fails at it, and the link moves on.
    async fn cancel_if_quiet(&mut self, demand: &Option<Demand>) -> Result<(), Error> {
        let is_quiet = |Subscribed { credit, quiet_since, .. }: &Subscribed| {
            quiet_since.elapsed() > LONGEST_QUIET
                && credit.unsettled.load(Relaxed) <= credit.set_aside.load(Relaxed)
        };
        let can_move = self.source.broker.consuming.has_other_nodes();
        if can_move && demand.is_some() && self.subscribed.as_ref().is_some_and(is_quiet) {
            self.cancel().await?;
        }
        Ok(())
    }

    async fn cancel(&mut self) -> Result<(), Error> {
        let Some(Subscribed { mut messages, credit, .. }) = self.subscribed.take() else { return Ok(()) };
        let cancelling = self.channel.basic_cancel(messages.tag(), BasicCancelOptions::default());
        let cancelled = self.source.broker.consuming.call(cancelling).await;
        while let Some(Some(Ok(message))) = messages.next().now_or_never() {
            self.ahead.push_back(Received::new(credit.clone(), message));
        }
        cancelled
    }

    async fn hand_back(&mut self) -> Result<(), Error> {
        self.cancel().await?;
        join_all(self.ahead.drain(..).map(Received::hand_back)).await.into_iter().collect()
    }
}
