//! Each test has a broker of its own, to configure, freeze or kill.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use stackhand_transport::{Consumer, Delivery, Error, Publisher};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::outside_client::pika;
use super::{shared_url, transports_for};
use crate::conformance::Site;
use crate::named::{queue_site, topic_site};
use crate::peers::{Server, free_port, tethered};
use crate::support::{PATIENCE, message, numbered, take_one, until};

struct Broker {
    folder: TempDir,
    port: u16,
}

impl Broker {
    fn configured(extra: &str) -> Self {
        let broker = Self { folder: TempDir::new().unwrap(), port: free_port() };
        broker.write("extra.conf", extra);
        broker
    }

    fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(name), text).unwrap();
    }

    async fn start(&self) -> Server {
        let mut command = tethered(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/peers/rabbitmq"));
        command.arg(self.folder.path()).arg(self.port.to_string());
        Server::start(&mut command, self.folder.path(), self.port).await
    }

    fn url(&self) -> String {
        format!("amqp://guest:guest@127.0.0.1:{}/%2f", self.port)
    }
}

async fn health_becomes(consumer: &mut dyn Consumer, healthy: bool) {
    let mut health = consumer.health();
    timeout(PATIENCE, health.wait_for(|now| now.is_ok() == healthy)).await.unwrap().unwrap();
}

/// Calls again after an error, as a worker does.
async fn next_despite_errors(consumer: &mut dyn Consumer) -> Delivery {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Ok(mut batch) = timeout_at(deadline, consumer.receive(1)).await.unwrap() {
            return batch.remove(0);
        }
    }
}

async fn assert_unavailable(site: &Site, cause: &str) {
    let published = timeout(PATIENCE, site.transports.publish(&site.target, &message("{}"))).await.unwrap();
    assert!(matches!(&published, Err(Error::Unavailable(why)) if why.contains(cause)), "{published:?}");
}

#[tokio::test]
async fn case_21_a_broker_killed_in_mid_stream_loses_nothing_confirmed() {
    let broker = Broker::configured("");
    let site = topic_site(transports_for(&broker.url(), None).unwrap());
    assert_unavailable(&site, "RabbitMQ at 127.0.0.1").await;
    let server = broker.start().await;
    let mut consumer = site.consumer(8).await;
    // An orderly restart comes first. RabbitMQ cannot recover a quorum queue made just before it is killed.
    server.stop().await;
    health_becomes(&mut *consumer, false).await;
    let server = broker.start().await;
    health_becomes(&mut *consumer, true).await;

    let publishing = async {
        for n in 0..300 {
            while let Err(error) = site.transports.publish(&site.target, &message(numbered(n))).await {
                assert!(matches!(error, Error::Unavailable(_)), "{error:?}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    let consuming = async {
        let held = take_one(&mut *consumer).await;
        let mut missing: BTreeSet<_> = (0..300).map(numbered).collect();
        for _ in 0..50 {
            let delivery = take_one(&mut *consumer).await;
            missing.remove(&delivery.body);
            delivery.ack().await.unwrap();
        }
        drop(server);
        health_becomes(&mut *consumer, false).await;
        let server = broker.start().await;
        health_becomes(&mut *consumer, true).await;

        assert!(held.ack().await.is_err(), "an acknowledgement from before the restart must not pass");
        while !missing.is_empty() {
            let delivery = next_despite_errors(&mut *consumer).await;
            missing.remove(&delivery.body);
            delivery.ack().await.unwrap();
        }
        server
    };
    tokio::join!(publishing, consuming);
}

#[tokio::test]
async fn a_frozen_broker_is_noticed_while_nobody_receives() {
    let broker = Broker::configured("");
    let server = broker.start().await;
    let site = queue_site(transports_for(&format!("{}?heartbeat=3", broker.url()), None).unwrap());
    let mut consumer = site.consumer(1).await;
    site.publish(1).await;
    take_one(&mut *consumer).await.ack().await.unwrap();

    server.signal("STOP");
    tokio::join!(health_becomes(&mut *consumer, false), assert_unavailable(&site, "RabbitMQ at"));
    server.signal("CONT");
    health_becomes(&mut *consumer, true).await;
    let published = async || site.transports.publish(&site.target, &message("{}")).await.is_ok();
    until("publishing works again", published).await;
    next_despite_errors(&mut *consumer).await;
}

#[tokio::test]
async fn a_node_that_stops_confirming_is_left_while_its_connection_is_still_open() {
    let broker = Broker::configured("");
    let server = broker.start().await;
    // The heartbeat is too slow to end the connection. The second node is no peer, and lacks the queue.
    let urls = format!("{}?heartbeat=600,{}", broker.url(), shared_url());
    let site = queue_site(transports_for(&urls, None).unwrap());
    pika(&broker.url(), &site, "channel.queue_declare(queue, durable=True)").await;
    site.publish(1).await;

    server.signal("STOP");
    assert_unavailable(&site, "no confirm came").await;
    until("the second node answers", async || {
        matches!(site.transports.publish(&site.target, &message("{}")).await, Err(Error::Refused(_)))
    })
    .await;
}

#[tokio::test]
async fn a_broker_short_of_disk_blocks_publishers_but_not_consumers() {
    let broker = Broker::configured("");
    let server = broker.start().await;
    let site = queue_site(transports_for(&broker.url(), None).unwrap());
    let mut consumer = site.consumer(1).await;
    site.publish(2).await;
    server.stop().await;
    health_becomes(&mut *consumer, false).await;

    broker.write("extra.conf", "disk_free_limit.absolute = 1000000GB");
    let _server = broker.start().await;
    assert_unavailable(&site, "short of memory or disk").await;
    assert_unavailable(&site, "blocks publishers").await;
    for n in 0..2 {
        let delivery = next_despite_errors(&mut *consumer).await;
        assert_eq!(delivery.body, numbered(n));
        delivery.ack().await.unwrap();
    }
}

#[tokio::test]
async fn case_20_consuming_resumes_after_an_acknowledgement_timeout() {
    let broker = Broker::configured("consumer_timeout = 1000");
    broker.write("advanced.config", "[{rabbit, [{channel_tick_interval, 200}]}].");
    let _server = broker.start().await;
    let site = queue_site(transports_for(&broker.url(), None).unwrap());
    // Declared from outside, so that the broker's timeout applies and not ours.
    let script = "channel.queue_declare(queue, durable=True, arguments={'x-queue-type': 'quorum'})";
    pika(&broker.url(), &site, script).await;
    let mut consumer = site.consumer(2).await;
    site.publish(1).await;

    let overdue = take_one(&mut *consumer).await;
    let again = next_despite_errors(&mut *consumer).await;
    assert_eq!((&again.body, again.earlier_deliveries), (&overdue.body, 1));
    again.ack().await.unwrap();
    drop(overdue);
    site.depth_becomes(0, 0).await;
}

#[tokio::test]
async fn amqps_trusts_only_the_given_authority_and_an_oversized_message_is_refused() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".into()]).unwrap().signed_by(&key, &authority).unwrap();

    let (broker, tls_port) = (Broker::configured(""), free_port());
    let folder = broker.folder.path().display();
    broker.write("ca.pem", &authority.pem());
    broker.write("saved-on-windows.pem", &format!("\u{feff}{}", authority.pem().replace('\n', "\r\n")));
    broker.write("server.pem", &certificate.pem());
    broker.write("server.key", &key.serialize_pem());
    let settings = format!(
        "listeners.ssl.default = 127.0.0.1:{tls_port}
ssl_options.cacertfile = {folder}/ca.pem
ssl_options.certfile = {folder}/server.pem
ssl_options.keyfile = {folder}/server.key
ssl_options.verify = verify_none
max_message_size = 4096"
    );
    broker.write("extra.conf", &settings);
    let _server = broker.start().await;

    let url = format!("amqps://guest:guest@127.0.0.1:{tls_port}/%2f");
    let ca_file = broker.folder.path().join("saved-on-windows.pem");
    let site = queue_site(transports_for(&url, Some(&ca_file)).unwrap());
    let mut consumer = site.transports.consumer(site.subscription.clone()).unwrap();
    until("TLS is up", async || consumer.connect().await.is_ok()).await;
    assert_unavailable(&queue_site(transports_for(&url, None).unwrap()), "certificate").await;

    let refusal = site.transports.publish(&site.target, &message(vec![b' '; 5000])).await;
    assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains("5000 bytes")), "{refusal:?}");
    site.publish(1).await;
    assert_eq!(take_one(&mut *consumer).await.body, numbered(0));
}
