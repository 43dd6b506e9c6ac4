//! What `queue:` and `topic:` tokens must do, on RabbitMQ and the embedded queue alike.

use futures::future::join_all;
use stackhand_transport::{Error, Publisher, Subscription, Transports};

use crate::conformance::Site;
use crate::support::{
    QUIET, assert_quiet, message, message_of_type, numbered, subscription, take, take_one, token, unique,
};

pub(crate) fn queue_site(transports: Transports) -> Site {
    let name = unique("test");
    let queue = token(&format!("queue:{name}"));
    Site {
        transports,
        subscription: subscription(queue.clone()),
        target: queue,
        dead_letters: token(&format!("queue:{name}.dead")),
        nowhere: token(&unique("queue:nowhere")),
    }
}

pub(crate) fn topic_site(transports: Transports) -> Site {
    let mut site = queue_site(transports);
    site.target = token(&unique("topic:test"));
    site.nowhere = token(&unique("topic:nowhere"));
    site.subscription.topic = Some(site.target.clone());
    site
}

macro_rules! routing {
    ($transports:expr) => {
        $crate::named::routing!($transports =>
            a_topic_routes_by_resource_type
            only_the_unbound_types_of_a_burst_are_refused
            a_queue_exists_once_a_consumer_has_connected
            a_subscription_that_cannot_work_is_refused
            a_message_that_always_comes_back_ends_as_a_dead_letter
        );
    };
    ($transports:expr => $($test:ident)+) => {$(
        #[tokio::test]
        async fn $test() {
            $crate::named::$test($transports).await;
        }
    )+};
}
pub(crate) use routing;

pub(crate) async fn a_topic_routes_by_resource_type(transports: Transports) {
    let mut site = topic_site(transports);
    let audit = Subscription { queue: token(&unique("queue:test")), ..site.subscription.clone() };
    site.subscription.types = vec!["Custom::A".into(), "Custom::B".into()];
    let (mut some, mut all) = (site.consumer(8).await, site.connect(audit).await);
    for name in ["Custom::A", "Custom::AB", "Custom::B"] {
        site.transports.publish(&site.target, &message_of_type(name, name)).await.unwrap();
    }
    let bound = take(&mut *some, 2).await;
    assert_eq!([&bound[0].body, &bound[1].body], ["Custom::A", "Custom::B"]);
    assert_quiet(&mut *some, QUIET).await;
    take(&mut *all, 3).await;
}

pub(crate) async fn only_the_unbound_types_of_a_burst_are_refused(transports: Transports) {
    let mut site = topic_site(transports);
    site.subscription.types = vec!["Custom::Bound".into()];
    let _consumer = site.consumer(1).await;
    let is_bound = |n: usize| n % 7 < 4;
    let publish = async |n: usize| {
        tokio::time::sleep(std::time::Duration::from_micros(100 * n as u64)).await;
        let name = if is_bound(n) { "Custom::Bound" } else { "Custom::Unbound" };
        site.transports.publish(&site.target, &message_of_type(name, numbered(n))).await
    };
    for (n, result) in join_all((0..1400).map(publish)).await.into_iter().enumerate() {
        match result {
            Ok(_) => assert!(is_bound(n), "{n} went nowhere, yet was accepted"),
            Err(Error::Refused(why)) => {
                assert!(!is_bound(n) && why.contains("Custom::Unbound"), "{n}: {why}")
            }
            Err(error) => panic!("{n}: {error}"),
        }
    }
    site.depth_becomes(800, 0).await;
}

pub(crate) async fn a_queue_exists_once_a_consumer_has_connected(transports: Transports) {
    for site in [queue_site(transports.clone()), topic_site(transports)] {
        let early = site.transports.publish(&site.target, &message("{}")).await;
        assert!(matches!(&early, Err(Error::Refused(why)) if why.contains("no worker has")), "{early:?}");
        assert!(matches!(site.transports.depth(&site.subscription.queue).await, Err(Error::Refused(_))));

        drop(site.consumer(1).await);
        site.publish(1).await;
        assert_eq!(take_one(&mut *site.consumer(1).await).await.body, numbered(0));
    }
}

pub(crate) async fn a_subscription_that_cannot_work_is_refused(transports: Transports) {
    let good = topic_site(transports.clone()).subscription;
    for (bad, cause) in [
        (Subscription { queue: token("topic:t"), ..good.clone() }, "is not a queue"),
        (Subscription { topic: Some(token("queue:q")), ..good.clone() }, "topic:NAME"),
        (Subscription { types: vec!["Custom::Db*".into()], ..good.clone() }, "Custom::Db*"),
        (Subscription { dead_letter_queue: Some(token("queue:q")), ..good.clone() }, ".dead"),
    ] {
        let refusal = transports.consumer(bad).err();
        assert!(matches!(&refusal, Some(Error::Refused(why)) if why.contains(cause)), "{refusal:?}");
    }
}

pub(crate) async fn a_message_that_always_comes_back_ends_as_a_dead_letter(transports: Transports) {
    let site = queue_site(transports);
    let mut consumer = site.consumer(1).await;
    site.publish(1).await;
    for _ in 0..=1000 {
        take_one(&mut *consumer).await.release().await.unwrap();
    }
    let letter = take_one(&mut *site.dead_letter_consumer().await).await;
    assert_eq!(letter.body, numbered(0));
    assert!(letter.dead_letter_reason.unwrap().contains("delivery_limit"));
    site.depth_becomes(0, 0).await;
}
