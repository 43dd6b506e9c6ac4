//! What is particular to MNS's queues.

use std::time::Duration;

use futures::future::join_all;
use reqwest::Method;
use stackhand_protocol::{Timestamp, envelope};
use stackhand_transport::{Delivery, Published, Publisher, Subscription};
use tokio::time::{sleep, timeout};

use super::double::{Double, queue, topic};
use super::{assert_refused, assert_unavailable, transports};
use crate::conformance::ack_all;
use crate::support::{PATIENCE, assert_quiet, message, numbered, subscription, take, take_one, token, until};
use crate::web::endpoint::{Endpoint, closed_port};

#[tokio::test]
async fn case_19_two_workers_with_one_slot_each_hold_7_s_jobs_on_a_2_s_lease() {
    let double = Double::start(&[]).await;
    let (site, other) = (double.site("requests"), double.site("requests"));
    let (mut first, mut second) = (site.consumer(1).await, other.consumer(1).await);
    site.publish(3).await;
    let jobs = vec![take_one(&mut *first).await, take_one(&mut *second).await];

    let handler = Duration::from_secs(7);
    tokio::join!(assert_quiet(&mut *first, handler), assert_quiet(&mut *second, handler));
    site.depth_becomes(1, 2).await;
    assert_eq!(double.calls_of("BatchReceiveMessage").await, 2, "a worker with no free slot fetched");

    // The double takes only a message's newest handle, and only while its lease runs.
    second.pause().await;
    ack_all(jobs).await;
    let last = take_one(&mut *first).await;
    assert_eq!((&last.body, last.earlier_deliveries), (&numbered(2), 0));
    last.ack().await.unwrap();
    site.depth_becomes(0, 0).await;
}

#[tokio::test]
async fn under_load_a_request_costs_at_most_three_tenths_of_a_call() {
    const REQUESTS: usize = 1600;
    let double = Double::start(&[]).await;
    let site = double.site("steady");
    let mut consumer = site.consumer(64).await;
    let sending = join_all((0..64).map(async |lane| {
        for n in (lane..REQUESTS).step_by(64) {
            let body = format!(r#"{{"n":{n},"pad":"{}"}}"#, "x".repeat(1000));
            site.transports.publish(&site.target, &message(body)).await.unwrap();
        }
    }));
    let working = async {
        let mut jobs = tokio::task::JoinSet::new();
        while jobs.len() < REQUESTS {
            for delivery in consumer.receive(64).await.unwrap() {
                jobs.spawn(async {
                    sleep(Duration::from_millis(fastrand::u64(..20))).await;
                    delivery.ack().await.unwrap();
                });
            }
        }
        jobs.join_all().await
    };
    timeout(PATIENCE, async { tokio::join!(sending, working) }).await.unwrap();

    let calls = double.calls().await;
    let cost = calls.values().sum::<usize>() as f64 / REQUESTS as f64;
    println!("{cost:.3} calls a request: {calls:?}");
    assert!(cost <= 0.3, "{cost} calls a request: {calls:?}");
    site.depth_becomes(0, 0).await;
}

#[tokio::test]
async fn a_404_means_an_empty_queue_a_missing_queue_or_a_batch_that_partly_failed() {
    let double = Double::start(&[]).await;
    let site = double.site("requests");
    let mut idle = site.consumer(1).await;
    assert_quiet(&mut *idle, Duration::from_millis(2500)).await;
    assert_eq!(*idle.health().borrow(), Ok(()));

    let mut lost = site.transports.consumer(subscription(queue("missing"))).unwrap();
    assert_refused(lost.connect().await, "queues/missing: HTTP 404 QueueNotExist");
    assert_refused(site.transports.depth(&queue("missing")).await, "QueueNotExist");

    let site = double.site("steady");
    let mut consumer = site.consumer(4).await;
    site.publish(4).await;
    let out = take(&mut *consumer, 4).await;
    double.fail("BatchEntry", "count=1&code=MessageNotExist").await;
    let mut acks = join_all(out.into_iter().map(Delivery::ack)).await;
    acks.retain(Result::is_err);
    assert_eq!((acks.len(), double.calls_of("BatchDeleteMessage").await), (1, 1));
    assert_refused(acks.remove(0), "MessageNotExist");
    site.depth_becomes(0, 1).await;
}

#[tokio::test]
async fn a_queue_that_goes_missing_is_reported_and_not_polled_in_a_hot_loop() {
    let double = Double::start(&[]).await;
    let site = double.site("steady");
    let mut consumer = site.consumer(1).await;
    double.fail("BatchReceiveMessage", "count=100000&status=404&code=QueueNotExist").await;
    assert_refused(consumer.receive(1).await, "QueueNotExist");
    let asking = async {
        loop {
            consumer.receive(1).await.unwrap_err();
            tokio::task::yield_now().await;
        }
    };
    timeout(Duration::from_secs(2), asking).await.unwrap_err();
    let calls = double.calls().await;
    assert!(calls.values().sum::<usize>() < 50, "{calls:?}");
}

#[tokio::test]
async fn each_message_of_a_batch_gets_its_own_result() {
    let double = Double::start(&[]).await;
    double.control(Method::PUT, "queues/small?bytes=1024", "").await;
    let site = double.site("small");
    let send = async |size| site.transports.publish(&site.target, &message("x".repeat(size))).await;

    double.fail("BatchEntry", "count=1").await;
    let (failed, sent) = tokio::join!(biased; send(1), send(2));
    assert_unavailable(failed, "InternalError");
    assert_eq!((sent, double.calls_of("BatchSendMessage").await), (Ok(Published::Accepted), 1));

    let (large, fitting) = tokio::join!(send(1025), send(1024));
    assert_refused(large, "1024 bytes");
    assert_eq!(fitting, Ok(Published::Accepted));
    site.depth_becomes(2, 0).await;
}

#[tokio::test]
async fn large_messages_are_split_over_batches() {
    let double = Double::start(&[]).await;
    let (site, large) = (double.site("steady"), message("x".repeat(30_000)));
    let sent = join_all((0..6).map(|_| site.transports.publish(&site.target, &large))).await;
    assert_eq!(sent, vec![Ok(Published::Accepted); 6]);
    assert_eq!(double.calls_of("BatchSendMessage").await, 3);
}

#[tokio::test]
async fn a_renewal_that_fails_is_tried_again() {
    let double = Double::start(&["--queue", "slow:4"]).await;
    let site = double.site("slow");
    let mut consumer = site.consumer(2).await;
    site.publish(1).await;
    double.fail("ChangeMessageVisibility", "count=1&status=403&code=AccessDenied").await;
    let delivery = take_one(&mut *consumer).await;
    assert_quiet(&mut *consumer, Duration::from_secs(6)).await;
    delivery.ack().await.unwrap();
}

#[tokio::test]
async fn a_lost_lease_is_not_renewed_again_and_its_acknowledgement_fails() {
    let double = Double::start(&[]).await;
    let site = double.site("requests");
    let mut consumer = site.consumer(2).await;
    site.publish(1).await;
    double.fail("ChangeMessageVisibility", "count=1&status=404&code=MessageNotExist").await;
    let stale = take_one(&mut *consumer).await;
    let again = take_one(&mut *consumer).await;
    assert_eq!(again.earlier_deliveries, 1);
    assert_refused(stale.ack().await, "ReceiptHandleError");
    again.ack().await.unwrap();
}

#[tokio::test]
async fn a_message_from_outside_comes_as_it_is_with_its_enqueue_time() {
    let double = Double::start(&[]).await;
    let mut consumer = double.site("steady").consumer(4).await;
    for body in
        [" \r\n{\"a\": \"&amp; <b>\"}\t\r\n", "eyJhIjogMX0=", "<Notification><Message/></Notification>"]
    {
        let before = Timestamp::now();
        double.control(Method::POST, "queues/steady", body).await;
        let enqueued = before..=Timestamp::now();
        sleep(Duration::from_millis(5)).await;
        let delivery = take_one(&mut *consumer).await;
        assert_eq!(delivery.body, body);
        assert!(enqueued.contains(&delivery.attributes.sent_at.unwrap()));
        delivery.ack().await.unwrap();
    }
}

#[tokio::test]
async fn a_body_that_xml_would_change_or_refuse_still_reaches_the_worker() {
    let double = Double::start(&[]).await;
    let site = double.site("steady");
    let mut consumer = site.consumer(4).await;
    for body in ["{\r\n}", "{\"a\": \"\u{ffff}\"}"] {
        site.transports.publish(&site.target, &message(body)).await.unwrap();
        let delivery = take_one(&mut *consumer).await;
        assert_eq!(envelope::open(&delivery.body).payload, body.as_bytes());
        delivery.ack().await.unwrap();
    }
}

#[tokio::test]
async fn a_dead_letter_with_no_room_for_its_reason_moves_without() {
    let double = Double::start(&[]).await;
    let site = double.site("steady");
    site.transports.publish(&site.target, &message("x".repeat(65_536))).await.unwrap();
    take_one(&mut *site.consumer(1).await).await.dead_letter("unreadable").await.unwrap();
    let letter = take_one(&mut *site.dead_letter_consumer().await).await;
    assert_eq!((letter.body.len(), &letter.dead_letter_reason), (65_536, &None));
}

#[tokio::test]
async fn a_dead_letter_with_nowhere_to_go_stays_on_its_queue() {
    let double = Double::start(&[]).await;
    let site = double.site("steady");
    site.publish(2).await;
    for (dead_letter_queue, named) in
        [(None, "dead_letter_queue"), (Some(queue("missing")), "queues/missing")]
    {
        let mut consumer =
            site.connect(Subscription { dead_letter_queue, ..site.subscription.clone() }).await;
        assert_refused(take_one(&mut *consumer).await.dead_letter("unreadable").await, named);
    }
    site.depth_becomes(0, 2).await;
}

#[tokio::test]
async fn a_subscription_that_cannot_work_is_refused_before_any_call() {
    let transports = transports(super::settings_for("http://127.0.0.1:9"));
    let refusal = |subscription| transports.consumer(subscription).map(drop);
    let plain = || subscription(queue("jobs"));
    assert_refused(refusal(subscription(topic("events"))), "is not a queue");
    assert_refused(refusal(Subscription { topic: Some(token("topic:events")), ..plain() }), "an MNS topic");
    for letters in [queue("jobs"), topic("events")] {
        assert_refused(
            refusal(Subscription { dead_letter_queue: Some(letters), ..plain() }),
            "another MNS queue",
        );
    }
}

#[tokio::test]
async fn a_busy_service_is_unavailable_and_health_follows_it() {
    let double = Double::start(&[]).await;
    let site = double.site("steady");
    for (status, code) in [(500, "InternalError"), (429, "TooManyRequests"), (403, "QpsLimitExceeded")] {
        double.fail("BatchSendMessage", &format!("count=1&status={status}&code={code}")).await;
        assert_unavailable(site.transports.publish(&site.target, &message("{}")).await, code);
    }
    let mut consumer = site.consumer(1).await;
    let health = consumer.health();
    drop(double);
    assert_unavailable(consumer.receive(1).await, "queues/steady");
    until("the consumer is unhealthy", async || health.borrow().is_err()).await;
}

#[tokio::test]
async fn a_server_that_is_not_mns_never_counts_as_having_the_message() {
    let (_socket, closed) = closed_port();
    let page = Endpoint::start(|_| Some(axum::response::Response::new("<html>Welcome</html>".into()))).await;
    for (url, named) in [(&closed, &*closed), (&page.url, "check the endpoint")] {
        let settings = super::settings_for(url);
        for target in [queue("jobs"), topic("events")] {
            let result = transports(settings.clone()).publish(&target, &message("{}")).await;
            assert_unavailable(result, named);
        }
    }
}
