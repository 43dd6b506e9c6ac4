//! What every queue must do. A back end's module implements [`Fixture`] and calls [`conformance!`].

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use stackhand_protocol::{ServiceToken, Timestamp};
use stackhand_transport::{
    Attributes, Consumer, Delivery, Depth, Error, Published, Publisher, Subscription, Transports,
};
use tokio::time::timeout;

use crate::support::{PATIENCE, QUIET, assert_quiet, message, numbered, take, take_one, until};

/// A back end under test. A value keeps alive whatever its [`Site`] needs, such as a server.
pub(crate) trait Fixture: Sized {
    /// Whether the deadline and the trace context travel with a message.
    const CARRIES_ATTRIBUTES: bool = true;
    /// Whether a dead letter is read back with its reason.
    const CARRIES_REASON: bool = true;
    /// The size of a body that must get through.
    const LARGE_BODY: usize = 200_000;
    /// The size of a body that must be refused, if there is a limit.
    const OVERSIZED_BODY: Option<usize> = None;
    /// How long a message that was neither settled nor renewed stays hidden, where that is a matter of time.
    const LEASE: Duration = Duration::ZERO;

    /// Makes an empty queue that no other test uses.
    async fn start() -> (Self, Site);

    /// The published body inside a delivered one, for a topic that wraps it.
    fn unwrap_body(delivered: &Bytes) -> Bytes {
        delivered.clone()
    }
}

pub(crate) struct Site {
    pub(crate) transports: Transports,
    pub(crate) subscription: Subscription,
    /// Where to publish: the queue, or a topic that leads to it.
    pub(crate) target: ServiceToken,
    /// The queue where dead letters end up.
    pub(crate) dead_letters: ServiceToken,
    /// A token of the same kind as `target` that names nothing.
    pub(crate) nowhere: ServiceToken,
}

impl Site {
    pub(crate) async fn consumer(&self, window: usize) -> Box<dyn Consumer> {
        self.connect(Subscription { window, ..self.subscription.clone() }).await
    }

    pub(crate) async fn dead_letter_consumer(&self) -> Box<dyn Consumer> {
        self.connect(crate::support::subscription(self.dead_letters.clone())).await
    }

    pub(crate) async fn connect(&self, subscription: Subscription) -> Box<dyn Consumer> {
        let mut consumer = self.transports.consumer(subscription).unwrap();
        consumer.connect().await.unwrap();
        consumer
    }

    /// Publishes `numbered(0)` to `numbered(count - 1)`, all at once.
    pub(crate) async fn publish(&self, count: usize) {
        let publish = async |n| self.transports.publish(&self.target, &message(numbered(n))).await;
        let published = try_join_all((0..count).map(publish)).await.unwrap();
        assert!(published.iter().all(|published| *published == Published::Accepted));
    }

    pub(crate) async fn depth_becomes(&self, waiting: u64, in_flight: u64) {
        let expected = Depth { waiting, in_flight };
        let reached = async || self.transports.depth(&self.subscription.queue).await.unwrap() == expected;
        until(&format!("the queue has {expected:?}"), reached).await;
    }
}

/// Declares the whole suite as tests of the calling module.
macro_rules! conformance {
    ($fixture:ty) => {
        $crate::conformance::conformance!($fixture:
            a_body_arrives_byte_for_byte
            attributes_travel_with_the_message
            a_large_body_arrives_and_an_oversized_one_is_refused
            an_acknowledged_message_is_gone
            a_released_message_comes_again_and_says_so
            a_dropped_delivery_comes_again
            a_held_message_goes_to_nobody_else
            a_dead_letter_moves_with_its_reason
            a_token_that_routes_nowhere_is_refused_alone
            two_consumers_get_every_message_once
            the_window_bounds_what_is_out
            setting_aside_frees_the_window
            a_dropped_receive_loses_nothing
            pausing_hands_back_what_was_fetched_ahead
            a_delivery_outlives_its_consumer
            depth_counts_waiting_and_in_flight
            health_is_good_once_connected
        );
    };
    ($fixture:ty: $($test:ident)+) => {$(
        #[tokio::test]
        async fn $test() {
            let (_fixture, site) = <$fixture as $crate::conformance::Fixture>::start().await;
            $crate::conformance::Suite::<$fixture>::new(site).$test().await;
        }
    )+};
}
pub(crate) use conformance;

pub(crate) struct Suite<F> {
    site: Site,
    fixture: std::marker::PhantomData<F>,
}

pub(crate) async fn ack_all(deliveries: Vec<Delivery>) {
    try_join_all(deliveries.into_iter().map(Delivery::ack)).await.unwrap();
}

fn padded(size: usize) -> Bytes {
    format!(r#"{{"pad":"{}"}}"#, "x".repeat(size - 10)).into()
}

impl<F: Fixture> Suite<F> {
    pub(crate) fn new(site: Site) -> Self {
        Self { site, fixture: std::marker::PhantomData }
    }

    async fn send(&self, body: Bytes) -> Result<Published, Error> {
        self.site.transports.publish(&self.site.target, &message(body)).await
    }

    /// A consumer, and the one message of its queue.
    async fn first_delivery(&self) -> (Box<dyn Consumer>, Delivery) {
        let mut consumer = self.site.consumer(4).await;
        self.site.publish(1).await;
        let delivery = take_one(&mut *consumer).await;
        (consumer, delivery)
    }

    fn assert_each_once<'a>(bodies: impl IntoIterator<Item = &'a Bytes>, count: usize) {
        let bodies: Vec<_> = bodies.into_iter().map(F::unwrap_body).collect();
        assert_eq!(bodies.len(), count);
        assert_eq!(BTreeSet::from_iter(bodies), (0..count).map(numbered).collect());
    }

    pub(crate) async fn a_body_arrives_byte_for_byte(self) {
        let mut consumer = self.site.consumer(4).await;
        let body = Bytes::from(r#"{ "text": "é界🦀 <a&b> \"\\ ]]> +%20", "exact": 1.10000000000000000001 }"#);
        self.send(body.clone()).await.unwrap();
        let delivery = take_one(&mut *consumer).await;
        assert_eq!(F::unwrap_body(&delivery.body), body);
        assert_eq!(delivery.earlier_deliveries, 0);
        assert_eq!(delivery.dead_letter_reason, None);
    }

    pub(crate) async fn attributes_travel_with_the_message(self) {
        let mut consumer = self.site.consumer(4).await;
        let before = Timestamp::now();
        let mut sent = message(numbered(0));
        sent.attributes = Attributes {
            deadline: Some(before + Duration::from_secs(90)),
            sent_at: Some(before - Duration::from_millis(12_345)),
            traceparent: Some("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01".into()),
        };
        self.site.transports.publish(&self.site.target, &sent).await.unwrap();
        let received = take_one(&mut *consumer).await.attributes;
        if F::CARRIES_ATTRIBUTES {
            assert_eq!(received, sent.attributes);
        } else {
            let brokers_own = before - Duration::from_secs(1)..=Timestamp::now();
            assert!(brokers_own.contains(&received.sent_at.unwrap()), "{received:?}");
        }
    }

    pub(crate) async fn a_large_body_arrives_and_an_oversized_one_is_refused(self) {
        let mut consumer = self.site.consumer(4).await;
        if let Some(size) = F::OVERSIZED_BODY {
            let refusal = self.send(padded(size)).await;
            assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains("bytes")), "{refusal:?}");
        }
        self.send(padded(F::LARGE_BODY)).await.unwrap();
        assert!(F::unwrap_body(&take_one(&mut *consumer).await.body) == padded(F::LARGE_BODY));
    }

    pub(crate) async fn an_acknowledged_message_is_gone(self) {
        let (consumer, delivery) = self.first_delivery().await;
        delivery.ack().await.unwrap();
        drop(consumer);
        assert_quiet(&mut *self.site.consumer(4).await, F::LEASE + QUIET).await;
        self.site.depth_becomes(0, 0).await;
    }

    pub(crate) async fn a_released_message_comes_again_and_says_so(self) {
        let (mut consumer, mut delivery) = self.first_delivery().await;
        for earlier in 1..=2 {
            delivery.release().await.unwrap();
            delivery = take_one(&mut *consumer).await;
            assert_eq!(F::unwrap_body(&delivery.body), numbered(0));
            assert_eq!(delivery.earlier_deliveries, earlier);
        }
    }

    pub(crate) async fn a_dropped_delivery_comes_again(self) {
        let (mut consumer, delivery) = self.first_delivery().await;
        drop(delivery);
        assert_eq!(take_one(&mut *consumer).await.earlier_deliveries, 1);
    }

    pub(crate) async fn a_held_message_goes_to_nobody_else(self) {
        let (_consumer, mut delivery) = self.first_delivery().await;
        let mut rival = self.site.consumer(4).await;
        assert_quiet(&mut *rival, F::LEASE + QUIET).await;
        delivery.set_aside();
        assert_quiet(&mut *rival, F::LEASE + QUIET).await;
        delivery.ack().await.unwrap();
        self.site.depth_becomes(0, 0).await;
    }

    pub(crate) async fn a_dead_letter_moves_with_its_reason(self) {
        let (_consumer, delivery) = self.first_delivery().await;
        let (body, attributes) = (delivery.body.clone(), delivery.attributes.clone());
        delivery.dead_letter("StackId is missing: 界").await.unwrap();
        self.site.depth_becomes(0, 0).await;

        let letter = take_one(&mut *self.site.dead_letter_consumer().await).await;
        assert_eq!(letter.body, body);
        if F::CARRIES_ATTRIBUTES {
            assert_eq!(letter.attributes, attributes);
        }
        if F::CARRIES_REASON {
            assert_eq!(letter.dead_letter_reason.as_deref(), Some("StackId is missing: 界"));
        }
    }

    pub(crate) async fn a_token_that_routes_nowhere_is_refused_alone(self) {
        let Site { transports, target, nowhere, .. } = &self.site;
        let mut consumer = self.site.consumer(64).await;
        let pair = async |n| {
            let message = message(numbered(n));
            tokio::join!(transports.publish(target, &message), transports.publish(nowhere, &message))
        };
        for (routed, lost) in join_all((0..40).map(pair)).await {
            assert_eq!(routed, Ok(Published::Accepted));
            assert!(
                matches!(&lost, Err(Error::Refused(why)) if why.contains(&nowhere.to_string())),
                "{lost:?}"
            );
        }
        Self::assert_each_once(take(&mut *consumer, 40).await.iter().map(|delivery| &delivery.body), 40);
    }

    pub(crate) async fn two_consumers_get_every_message_once(self) {
        let (mut one, mut other) = (self.site.consumer(16).await, self.site.consumer(16).await);
        self.site.publish(120).await;
        let mut bodies = Vec::new();
        while bodies.len() < 120 {
            let either = async {
                tokio::select! {
                    batch = one.receive(16) => batch,
                    batch = other.receive(16) => batch,
                }
            };
            let batch = timeout(PATIENCE, either).await.unwrap().unwrap();
            bodies.extend(batch.iter().map(|delivery| delivery.body.clone()));
            ack_all(batch).await;
        }
        Self::assert_each_once(&bodies, 120);
        self.site.depth_becomes(0, 0).await;
    }

    pub(crate) async fn the_window_bounds_what_is_out(self) {
        let mut consumer = self.site.consumer(3).await;
        self.site.publish(8).await;
        let mut out = take(&mut *consumer, 3).await;
        assert_quiet(&mut *consumer, QUIET).await;
        self.site.depth_becomes(5, 3).await;

        out.remove(0).ack().await.unwrap();
        out.push(take_one(&mut *consumer).await);
        assert_quiet(&mut *consumer, QUIET).await;
    }

    pub(crate) async fn setting_aside_frees_the_window(self) {
        let mut consumer = self.site.consumer(5).await;
        self.site.publish(30).await;
        let mut out = take(&mut *consumer, 5).await;
        // One at a time, then whole windows.
        for count in [1, 1, 5, 5] {
            let oldest = out.len() - 5;
            out[oldest..oldest + count].iter_mut().for_each(Delivery::set_aside);
            out.extend(take(&mut *consumer, count).await);
        }
        assert_quiet(&mut *consumer, QUIET).await;
        let depth = self.site.transports.depth(&self.site.subscription.queue).await.unwrap();
        assert!(depth.waiting >= 30 - 17 - 5, "more than a window was fetched ahead: {depth:?}");

        out.iter_mut().for_each(Delivery::set_aside);
        while out.len() < 30 {
            out.push(take_one(&mut *consumer).await);
            out.last_mut().unwrap().set_aside();
        }
        assert!(out.iter().all(|delivery| delivery.earlier_deliveries == 0));
        Self::assert_each_once(out.iter().map(|delivery| &delivery.body), 30);
        ack_all(out).await;
        drop(consumer);
        assert_quiet(&mut *self.site.consumer(4).await, F::LEASE + QUIET).await;
        self.site.depth_becomes(0, 0).await;
    }

    pub(crate) async fn a_dropped_receive_loses_nothing(self) {
        let mut consumer = self.site.consumer(32).await;
        let impatient = async {
            let mut out = Vec::new();
            for max in [8, 1, 3].into_iter().cycle() {
                if let Some(batch) = futures::FutureExt::now_or_never(consumer.receive(max)) {
                    let batch = batch.unwrap();
                    assert!(batch.len() <= max);
                    out.extend(batch);
                }
                if out.len() >= 20 {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            out
        };
        let (out, ()) = tokio::join!(timeout(PATIENCE, impatient), self.site.publish(20));
        let out = out.unwrap();
        assert!(out.iter().all(|delivery| delivery.earlier_deliveries == 0));
        Self::assert_each_once(out.iter().map(|delivery| &delivery.body), 20);
    }

    pub(crate) async fn pausing_hands_back_what_was_fetched_ahead(self) {
        let mut consumer = self.site.consumer(8).await;
        self.site.publish(6).await;
        let mut out = take(&mut *consumer, 1).await;
        if let Some(batch) = futures::FutureExt::now_or_never(consumer.receive(2)) {
            out.extend(batch.unwrap());
        }
        consumer.pause().await;

        let mut rival = self.site.consumer(8).await;
        out.extend(take(&mut *rival, 6 - out.len()).await);
        Self::assert_each_once(out.iter().map(|delivery| &delivery.body), 6);
        ack_all(out).await;
        drop(rival);

        self.site.publish(1).await;
        assert_eq!(F::unwrap_body(&take_one(&mut *consumer).await.body), numbered(0));
    }

    pub(crate) async fn a_delivery_outlives_its_consumer(self) {
        let (consumer, delivery) = self.first_delivery().await;
        drop(consumer);
        assert_quiet(&mut *self.site.consumer(4).await, F::LEASE + QUIET).await;
        delivery.ack().await.unwrap();
        self.site.depth_becomes(0, 0).await;
    }

    pub(crate) async fn depth_counts_waiting_and_in_flight(self) {
        let mut consumer = self.site.consumer(2).await;
        self.site.publish(5).await;
        self.site.depth_becomes(5, 0).await;
        let out = take(&mut *consumer, 2).await;
        self.site.depth_becomes(3, 2).await;
        consumer.pause().await;
        ack_all(out).await;
        self.site.depth_becomes(3, 0).await;
    }

    pub(crate) async fn health_is_good_once_connected(self) {
        let mut consumer = self.site.transports.consumer(self.site.subscription.clone()).unwrap();
        let health = consumer.health();
        assert!(health.borrow().is_err(), "healthy before any contact");
        consumer.connect().await.unwrap();
        consumer.connect().await.unwrap();
        assert_eq!(*health.borrow(), Ok(()));
    }
}
