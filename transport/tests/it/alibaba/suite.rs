//! The conformance suite, on a queue and on a topic in each of its formats.

use std::time::Duration;

use bytes::Bytes;
use stackhand_protocol::envelope;

use super::double::{Double, topic};
use crate::conformance::{Fixture, Site, conformance};

impl Fixture for Double {
    const LARGE_BODY: usize = 65_536;
    const OVERSIZED_BODY: Option<usize> = Some(65_537);
    const LEASE: Duration = Duration::from_secs(2);

    async fn start() -> (Self, Site) {
        let double = Double::start(&[]).await;
        let site = double.site("requests");
        (double, site)
    }
}

conformance!(Double);

const FORMATS: [&str; 3] = ["XML", "JSON", "SIMPLIFIED"];

struct Topic<const FORMAT: usize> {
    _double: Double,
}

impl<const FORMAT: usize> Fixture for Topic<FORMAT> {
    const LARGE_BODY: usize = Double::LARGE_BODY;
    const OVERSIZED_BODY: Option<usize> = Double::OVERSIZED_BODY;

    async fn start() -> (Self, Site) {
        let double = Double::start(&["--subscribe", &format!("events:steady:{}", FORMATS[FORMAT])]).await;
        let mut site = Site { target: topic("events"), nowhere: topic("missing"), ..double.site("steady") };
        site.subscription.topic = Some(topic("events"));
        (Self { _double: double }, site)
    }

    fn unwrap_body(delivered: &Bytes) -> Bytes {
        let opened = envelope::open(delivered);
        assert_eq!(opened.topic.as_deref(), (FORMATS[FORMAT] != "SIMPLIFIED").then_some("events"));
        opened.payload.into_owned().into()
    }
}

/// Behind a topic is the same queue, so only what publishing touches is run again.
macro_rules! through_a_topic {
    ($($module:ident: $format:literal),+) => {$(
        mod $module {
            super::conformance!(super::Topic<$format>:
                a_body_arrives_byte_for_byte
                attributes_travel_with_the_message
                a_large_body_arrives_and_an_oversized_one_is_refused
                a_dead_letter_moves_with_its_reason
                a_token_that_routes_nowhere_is_refused_alone
            );
        }
    )+};
}

through_a_topic!(xml_topic: 0, json_topic: 1, simplified_topic: 2);
