use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use stackhand_protocol::{Timestamp, envelope};
use stackhand_transport::{Attributes, Depth, Error, Publisher, Subscription};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::emulator::{Emulator, transports};
use super::front::Front;
use crate::support::{PATIENCE, QUIET, assert_quiet, message, numbered, subscription, take, take_one};

#[tokio::test]
async fn case_19_a_lease_outlives_the_visibility_timeout_and_only_free_slots_fetch() {
    for emulator in [Emulator::ministack().await, Emulator::moto().await] {
        let site = emulator.queue_site("", &[("VisibilityTimeout", "2")]).await;
        let (mut busy, mut idle) = (site.consumer(8).await, site.consumer(8).await);
        site.publish(2).await;
        let slow = take_one(&mut *busy).await;

        let other = take_one(&mut *idle).await;
        assert_eq!(other.earlier_deliveries, 0, "the busy worker fetched ahead");
        other.ack().await.unwrap();
        assert_quiet(&mut *idle, Duration::from_secs(7)).await;
        slow.ack().await.unwrap();
        site.depth_becomes(0, 0).await;
    }
}

/// Slots come free one by one, as in a worker, which is what keeps batches from filling by themselves.
#[tokio::test]
async fn a_backlog_takes_few_calls_a_request() {
    const REQUESTS: usize = 1000;
    const SLOTS: usize = 64;
    let emulator = Emulator::ministack().await;
    let mut site = emulator.queue_site("", &[("VisibilityTimeout", "30")]).await;
    let front = Front::start(&emulator.endpoint).await;
    site.transports = transports(&front.endpoint);
    let mut consumer = site.consumer(SLOTS).await;
    front.take_calls();
    for _ in 0..REQUESTS / 200 {
        site.publish(200).await;
    }
    assert_eq!(front.take_calls().len(), REQUESTS / 10);

    let (mut running, mut started) = (JoinSet::new(), 0);
    while started < REQUESTS {
        if running.len() == SLOTS {
            running.join_next().await.unwrap().unwrap();
        }
        while let Some(ended) = running.try_join_next() {
            ended.unwrap();
        }
        for delivery in timeout(PATIENCE, consumer.receive(SLOTS - running.len())).await.unwrap().unwrap() {
            started += 1;
            running.spawn(async move {
                sleep(Duration::from_millis(started as u64 * 37 % 100)).await;
                delivery.ack().await.unwrap();
            });
        }
    }
    running.join_all().await;
    let mut calls = BTreeMap::<_, usize>::new();
    front.take_calls().into_iter().for_each(|call| *calls.entry(call.action).or_default() += 1);
    println!("for {REQUESTS} requests: {calls:?}");
    assert!(calls.values().sum::<usize>() <= REQUESTS * 3 / 10, "{calls:?}");
}

#[tokio::test]
async fn renewals_share_calls_and_outlast_a_failure() {
    let emulator = Emulator::ministack().await;
    let mut site = emulator.queue_site("", &[("VisibilityTimeout", "6")]).await;
    let front = Front::start(&emulator.endpoint).await;
    let mut rival = site.consumer(1).await;
    site.transports = transports(&front.endpoint);
    let mut denials = 0..1;
    front.answer(move |call| {
        let denied = call.action == "ChangeMessageVisibilityBatch" && denials.next().is_some();
        denied.then(|| (403, json!({"__type": "AccessDenied"})))
    });
    let mut consumer = site.consumer(30).await;
    site.publish(30).await;
    let _held = take(&mut *consumer, 30).await;
    assert_quiet(&mut *rival, Duration::from_secs(8)).await;

    let renewals =
        front.take_calls().into_iter().filter(|call| call.action == "ChangeMessageVisibilityBatch");
    let sizes: Vec<_> = renewals
        .map(|call| serde_json::from_slice::<Value>(&call.body).unwrap()["Entries"].as_array().unwrap().len())
        .collect();
    assert!(sizes.iter().sum::<usize>() >= 3 * sizes.len(), "{sizes:?}");
}

#[test]
fn a_dead_workers_message_returns_and_a_closed_workers_is_handed_back() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (doomed, survivor) = (runtime(), runtime());
    let (endpoint, mut site, _held) = doomed.block_on(async {
        let emulator = Emulator::ministack().await;
        let site = emulator.queue_site("", &[]).await;
        site.publish(1).await;
        let held = take_one(&mut *site.consumer(1).await).await;
        (emulator.endpoint, site, held)
    });
    drop(doomed);
    site.transports = transports(&endpoint);
    survivor.block_on(async {
        assert_eq!(take_one(&mut *site.consumer(1).await).await.earlier_deliveries, 1);
        site.transports.close().await;
        let depth = site.transports.depth(&site.subscription.queue).await.unwrap();
        assert_eq!(depth, Depth { waiting: 1, in_flight: 0 });
    });
}

#[tokio::test]
async fn an_envelope_carries_the_topic_and_the_attributes() {
    for emulator in [Emulator::ministack().await, Emulator::moto().await] {
        let site = emulator.topic_site("", false).await;
        let mut sent = message(numbered(0));
        sent.attributes.deadline = Some(Timestamp::from_millis(1_700_000_060_000));
        site.transports.publish(&site.target, &sent).await.unwrap();

        let delivery = take_one(&mut *site.consumer(1).await).await;
        let (opened, mut attributes) = (envelope::open(&delivery.body), Attributes::default());
        opened.attributes.iter().for_each(|(name, value)| attributes.read(name, value));
        assert_eq!((opened.topic, attributes), (Some(site.target.to_string()), sent.attributes));
    }
}

#[tokio::test]
async fn a_fifo_queue_orders_one_resource_and_keeps_a_request_sent_twice() {
    let site = Emulator::ministack().await.queue_site(".fifo", &[]).await;
    let twice = message("twice");
    for sent in [&twice, &twice, &message("another resource")] {
        site.transports.publish(&site.target, sent).await.unwrap();
    }
    let mut consumer = site.consumer(4).await;
    let first = take_one(&mut *consumer).await;
    let second = take_one(&mut *consumer).await;
    assert_eq!([&first.body, &second.body], ["twice", "another resource"]);
    first.ack().await.unwrap();
    assert_eq!(take_one(&mut *consumer).await.body, "twice");
}

#[tokio::test]
async fn a_delayed_message_counts_as_waiting() {
    let site = Emulator::ministack().await.queue_site("", &[("DelaySeconds", "900")]).await;
    site.publish(1).await;
    assert_quiet(&mut *site.consumer(1).await, QUIET).await;
    site.depth_becomes(1, 0).await;
}

#[tokio::test]
async fn a_configured_dead_letter_queue_wins_over_the_redrive_policy() {
    let emulator = Emulator::ministack().await;
    let mut site = emulator.queue_site("", &[]).await;
    site.dead_letters = emulator.queue("", &[("MaximumMessageSize", "1024")]).await;
    site.subscription.dead_letter_queue = Some(site.dead_letters.clone());
    // With its reason, this would be too large.
    site.transports.publish(&site.target, &message("x".repeat(1024))).await.unwrap();
    take_one(&mut *site.consumer(1).await).await.dead_letter("unreadable").await.unwrap();
    assert_eq!(take_one(&mut *site.dead_letter_consumer().await).await.body.len(), 1024);
}

#[tokio::test]
async fn without_a_dead_letter_queue_a_message_stays_but_out_of_sight() {
    let emulator = Emulator::ministack().await;
    let mut site = emulator.queue_site("", &[]).await;
    site.target = emulator.queue("", &[]).await;
    site.subscription = subscription(site.target.clone());
    let mut consumer = site.consumer(1).await;
    site.publish(1).await;
    let refusal = take_one(&mut *consumer).await.dead_letter("unreadable").await;
    assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains("redrive policy")), "{refusal:?}");
    assert_quiet(&mut *consumer, Duration::from_secs(2) + QUIET).await;
    site.depth_becomes(0, 1).await;
}

#[tokio::test]
async fn a_subscription_that_cannot_work_is_refused() {
    let site = Emulator::ministack().await.topic_site("", true).await;
    let (good, queue) = (site.subscription.clone(), site.subscription.queue);
    for (bad, cause) in [
        (Subscription { queue: site.target.clone(), ..good.clone() }, "not an SQS queue"),
        (Subscription { topic: Some(queue.clone()), ..good.clone() }, "must be an SNS topic"),
        (Subscription { dead_letter_queue: Some(site.target), ..good.clone() }, "not an SQS queue"),
        (Subscription { dead_letter_queue: Some(queue), ..good }, "its own dead_letter_queue"),
    ] {
        let why = site.transports.consumer(bad).err().unwrap().to_string();
        assert!(why.contains(cause), "{why}");
    }
}

#[tokio::test]
async fn an_idle_poll_outlasts_the_time_limit_of_other_calls() {
    let emulator = Emulator::ministack().await;
    let mut site = emulator.queue_site("", &[]).await;
    let front = Front::start(&emulator.endpoint).await;
    site.transports = transports(&front.endpoint);
    let mut consumer = site.consumer(64).await;
    front.take_calls();
    assert_quiet(&mut *consumer, Duration::from_secs(12)).await;
    assert_eq!(front.take_calls().len(), 1);
}
