use stackhand_transport::{Error, Publisher, Settings, Transports};

use crate::conformance::{Fixture, Site, conformance};
use crate::named::{self, routing};
use crate::support::{message, numbered, take_one, token};

fn transports() -> Transports {
    Transports::new(Settings { one_process: true, ..Settings::default() }).unwrap()
}

struct Embedded;

impl Fixture for Embedded {
    async fn start() -> (Self, Site) {
        (Self, named::queue_site(transports()))
    }
}

conformance!(Embedded);
routing!(transports());

#[tokio::test]
async fn separate_processes_need_a_broker() {
    let transports = Transports::new(Settings::default()).unwrap();
    let refusal = transports.publish(&token("queue:jobs"), &message("{}")).await;
    assert!(matches!(&refusal, Err(Error::Refused(why)) if why.contains("amqp.url")), "{refusal:?}");
}

#[tokio::test]
async fn only_the_newest_thousand_dead_letters_are_kept() {
    let site = named::queue_site(transports());
    let mut consumer = site.consumer(1).await;
    site.publish(1005).await;
    for _ in 0..1005 {
        take_one(&mut *consumer).await.dead_letter("unreadable").await.unwrap();
    }
    assert_eq!(site.transports.depth(&site.dead_letters).await.unwrap().waiting, 1000);
    assert_eq!(take_one(&mut *site.dead_letter_consumer().await).await.body, numbered(5));
}
