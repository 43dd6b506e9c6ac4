//! Python's pika takes the other side, and plays the operator.

use serde_json::{Value, json};
use stackhand_protocol::{ServiceToken, Timestamp};
use stackhand_transport::Publisher;

use super::{shared_url, transports};
use crate::conformance::Site;
use crate::named::{queue_site, topic_site};
use crate::peers::python;
use crate::support::{message, numbered, take_one, until};

/// Runs Python with `channel`, `queue` and `target` at hand.
pub(super) async fn pika(url: &str, site: &Site, script: &str) -> String {
    let prelude = "import json, sys, time, pika
connection = pika.BlockingConnection(pika.URLParameters(sys.argv[1]))
channel = connection.channel()
channel.confirm_delivery()
queue, target = sys.argv[2:]";
    let name = |token: &ServiceToken| token.to_string().split_once(':').unwrap().1.to_owned();
    let script = format!("{prelude}\n{script}\nconnection.close()");
    python(&script, &[url, &name(&site.subscription.queue), &name(&site.target)]).await
}

#[tokio::test]
async fn a_message_from_an_outside_client_is_read() {
    let site = topic_site(transports());
    let mut consumer = site.consumer(4).await;
    let script = "
properties = pika.BasicProperties(timestamp=1700000000, headers={'stackhand-deadline': 1700000060000})
channel.basic_publish(target, 'Custom::X', b'described', properties, mandatory=True)
channel.basic_publish('', queue, b'bare', mandatory=True)";
    pika(&shared_url(), &site, script).await;

    let described = take_one(&mut *consumer).await;
    assert_eq!(described.body, "described");
    assert_eq!(described.attributes.sent_at, Some(Timestamp::from_millis(1_700_000_000_999)));
    assert_eq!(described.attributes.deadline, Some(Timestamp::from_millis(1_700_000_060_000)));
    let bare = take_one(&mut *consumer).await;
    assert_eq!((&bare.body[..], &bare.attributes), (&b"bare"[..], &Default::default()));
}

#[tokio::test]
async fn an_outside_client_reads_a_persistent_message_with_text_headers() {
    let site = topic_site(transports());
    drop(site.consumer(1).await);
    let mut sent = message("{}");
    sent.attributes.deadline = Some(Timestamp::from_millis(1_700_000_060_000));
    site.transports.publish(&site.target, &sent).await.unwrap();
    let script = "
method, properties, body = next(channel.consume(queue, inactivity_timeout=60))
print(json.dumps([method.routing_key, body.decode(), properties.delivery_mode, properties.content_type,
                  properties.headers['stackhand-deadline']]))";
    let seen: Value = serde_json::from_str(&pika(&shared_url(), &site, script).await).unwrap();
    assert_eq!(seen, json!(["Custom::Test", "{}", 2, "application/json", "1700000060000"]));
}

#[tokio::test]
async fn a_queue_and_an_exchange_declared_otherwise_are_used_as_they_are() {
    let site = topic_site(transports());
    let script = "
channel.queue_declare(queue, durable=True, arguments={'x-queue-type': 'classic', 'x-max-length': 50})
channel.exchange_declare(target, 'fanout')";
    pika(&shared_url(), &site, script).await;
    let mut consumer = site.consumer(1).await;
    site.publish(2).await;
    take_one(&mut *consumer).await.release().await.unwrap();
    let mut again = take_one(&mut *consumer).await;
    assert_eq!(again.earlier_deliveries, 1);
    again.set_aside();
    take_one(&mut *consumer).await.dead_letter("unreadable").await.unwrap();
    assert_eq!(take_one(&mut *site.dead_letter_consumer().await).await.body, numbered(1));
}

#[tokio::test]
async fn what_an_outside_client_rejects_becomes_a_dead_letter() {
    let site = queue_site(transports());
    drop(site.consumer(1).await);
    site.publish(1).await;
    let script = "channel.basic_reject(next(channel.consume(queue))[0].delivery_tag, requeue=False)";
    pika(&shared_url(), &site, script).await;
    let letter = take_one(&mut *site.dead_letter_consumer().await).await;
    assert_eq!(letter.dead_letter_reason.as_deref(), Some("rejected"));
}

#[tokio::test]
async fn a_dead_letter_survives_being_looked_at_often() {
    let site = queue_site(transports());
    let mut consumer = site.consumer(1).await;
    site.publish(1).await;
    take_one(&mut *consumer).await.dead_letter("unreadable").await.unwrap();
    let mut reader = site.dead_letter_consumer().await;
    for _ in 0..30 {
        take_one(&mut *reader).await.release().await.unwrap();
    }
}

#[tokio::test]
async fn deleted_queues_are_declared_again() {
    let site = topic_site(transports());
    let mut consumer = site.consumer(4).await;
    // First before the consumer subscribes, then while it is subscribed.
    for _ in 0..2 {
        pika(&shared_url(), &site, "channel.queue_delete(queue)").await;
        let published = async || site.transports.publish(&site.target, &message("{}")).await.is_ok();
        until("the queue is back", published).await;
        take_one(&mut *consumer).await.ack().await.unwrap();
    }
    pika(&shared_url(), &site, "channel.queue_delete(queue + '.dead')").await;
    site.publish(1).await;
    take_one(&mut *consumer).await.dead_letter("unreadable").await.unwrap();
    assert_eq!(take_one(&mut *site.dead_letter_consumer().await).await.body, numbered(0));
}
