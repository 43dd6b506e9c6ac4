mod faults;
mod outside_client;

use std::path::Path;

use stackhand_protocol::settings::Secret;
use stackhand_transport::{Error, Publisher, Settings, Transports, amqp};

use crate::conformance::{Fixture, Site, ack_all, conformance};
use crate::named::{self, routing};
use crate::peers;
use crate::support::{QUIET, assert_quiet, message, take, token};

fn shared_url() -> String {
    peers::variable("STACKHAND_TEST_AMQP_URL")
}

fn transports_for(url: &str, ca_file: Option<&Path>) -> Result<Transports, Error> {
    let amqp = amqp::Settings { url: vec![Secret::new(url)], ca_file: ca_file.map(Path::to_owned) };
    Transports::new(Settings { amqp: Some(amqp), ..Settings::default() })
}

fn transports() -> Transports {
    transports_for(&shared_url(), None).unwrap()
}

struct Queue;

impl Fixture for Queue {
    const LARGE_BODY: usize = 1 << 20;

    async fn start() -> (Self, Site) {
        (Self, named::queue_site(transports()))
    }
}

conformance!(Queue);
routing!(transports());

mod topic {
    use super::*;

    struct Topic;

    impl Fixture for Topic {
        async fn start() -> (Self, Site) {
            (Self, named::topic_site(transports()))
        }
    }

    conformance!(Topic: attributes_travel_with_the_message a_token_that_routes_nowhere_is_refused_alone);
}

#[tokio::test]
async fn acknowledgements_that_share_a_frame_spare_every_other_message() {
    let site = named::queue_site(transports());
    let mut consumer = site.consumer(64).await;
    site.publish(60).await;
    let mut deliveries = take(&mut *consumer, 60).await;
    consumer.pause().await;
    let [held, dropped, released] = [40, 20, 10].map(|place| deliveries.remove(place));
    let mut expected = [&held, &dropped, &released].map(|delivery| delivery.body.clone());
    drop(dropped);
    let (release, ()) = tokio::join!(released.release(), ack_all(deliveries));
    release.unwrap();
    held.release().await.unwrap();

    let again = take(&mut *consumer, 3).await;
    let mut bodies: Vec<_> = again.iter().map(|delivery| delivery.body.clone()).collect();
    bodies.sort();
    expected.sort();
    assert_eq!(bodies, expected);
    ack_all(again).await;
    assert_quiet(&mut *consumer, QUIET).await;
    site.depth_becomes(0, 0).await;
}

#[test]
fn wrong_settings_are_named_without_the_password() {
    let not_pem = Path::new(env!("CARGO_MANIFEST_PATH"));
    for (url, ca_file, cause) in [
        ("http://user:canary@127.0.0.1", None, "amqp.url"),
        ("user:canary@127.0.0.1", None, "amqp.url"),
        ("amqp://user:canary/x@127.0.0.1", None, "amqp.url"),
        ("canary://127.0.0.1", None, "amqp.url"),
        ("amqp://127.0.0.1,amqp://user:canary/x@127.0.0.1", None, "amqp.url[1]"),
        ("amqp://127.0.0.1/%2f amqp://user:canary@127.0.0.1", None, "with commas between"),
        ("amqp://127.0.0.1/%2f;amqp://user:canary@127.0.0.1", None, "with commas between"),
        ("amqp://127.0.0.1/%2f,ampq://user:canary@127.0.0.1", None, "with commas between"),
        ("amqp://user:canary@127.0.0.1,127.0.0.2/%2f", None, "a whole URL for each"),
        ("amqp://user:canary@127.0.0.1:1,127.0.0.2:1/%2f", None, "a whole URL for each"),
        ("amqps://127.0.0.1,amqp://user:canary@127.0.0.1", Some(not_pem), "amqp.url[1] starts with amqps://"),
        ("amqp://user:canary@127.0.0.1", Some(not_pem), "amqps://"),
        ("amqps://user:canary@127.0.0.1", Some(not_pem), "no PEM certificate"),
        ("amqps://user:canary@127.0.0.1", Some(Path::new("absent.pem")), "absent.pem"),
    ] {
        let why = transports_for(url, ca_file).err().unwrap().to_string();
        assert!(why.contains(cause) && !why.contains("canary"), "{why}");
    }
}

#[tokio::test]
async fn a_wrong_password_or_virtual_host_is_refused_and_not_repeated() {
    let shared = url::Url::parse(&shared_url()).unwrap();
    let (mut password, mut vhost) = (shared.clone(), shared);
    password.set_password(Some("canary")).unwrap();
    vhost.set_path("absent");
    for (url, cause) in [(password, "ACCESS_REFUSED"), (vhost, "vhost absent not found")] {
        let site = named::queue_site(transports_for(url.as_str(), None).unwrap());
        let published = site.transports.publish(&token("queue:any"), &message("{}")).await.map(drop);
        let connected = site.transports.consumer(site.subscription).unwrap().connect().await;
        for result in [published, connected] {
            let Err(Error::Refused(why)) = result else { panic!("{result:?}") };
            assert!(why.contains(cause) && !why.contains("canary"), "{why}");
        }
    }
}
