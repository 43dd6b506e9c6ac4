mod emulator;
mod failures;
mod front;
mod lambda;
mod queues;
mod template;

use std::time::Duration;

use bytes::Bytes;
use stackhand_protocol::envelope;

use self::emulator::Emulator;
use crate::conformance::{Fixture, Site, conformance};

/// Runs the conformance suite, or the tests named, on a site that an emulator sets up.
macro_rules! suite {
    ($name:ident, $emulator:ident.$site:ident $arguments:tt, wrapped: $wrapped:literal $(, $($test:ident)+)?) => {
        mod $name {
            use super::*;

            struct Aws;

            impl Fixture for Aws {
                const CARRIES_ATTRIBUTES: bool = !$wrapped;
                const OVERSIZED_BODY: Option<usize> = Some((1 << 20) + 1);
                const LEASE: Duration = Duration::from_secs(2);

                async fn start() -> (Self, Site) {
                    (Self, Emulator::$emulator().await.$site $arguments.await)
                }

                fn unwrap_body(delivered: &Bytes) -> Bytes {
                    let opened = envelope::open(delivered);
                    assert_eq!(opened.topic.is_some(), $wrapped);
                    opened.payload.into_owned().into()
                }
            }

            conformance!(Aws $(: $($test)+)?);
        }
    };
}

/// The tests that depend on how a message gets to its queue, or on whose queue it is.
macro_rules! short_suite {
    ($name:ident, $emulator:ident.$site:ident $arguments:tt, wrapped: $wrapped:literal $(, $more:ident)?) => {
        suite!($name, $emulator.$site $arguments, wrapped: $wrapped,
            a_body_arrives_byte_for_byte
            attributes_travel_with_the_message
            a_large_body_arrives_and_an_oversized_one_is_refused
            a_released_message_comes_again_and_says_so
            a_dead_letter_moves_with_its_reason
            $($more)?
        );
    };
}

suite!(standard, ministack.queue_site("", &[]), wrapped: false);
suite!(fifo, ministack.queue_site(".fifo", &[]), wrapped: false);
short_suite!(sns_envelope, ministack.topic_site("", false), wrapped: true, a_token_that_routes_nowhere_is_refused_alone);
short_suite!(sns_raw, ministack.topic_site("", true), wrapped: false, a_token_that_routes_nowhere_is_refused_alone);
short_suite!(sns_fifo, ministack.topic_site(".fifo", true), wrapped: false, a_token_that_routes_nowhere_is_refused_alone);
// Nothing concurrent on moto, whose queues take no lock between finding a message and hiding it.
short_suite!(moto_fifo, moto.queue_site(".fifo", &[]), wrapped: false);
short_suite!(moto_sns_envelope, moto.topic_site("", false), wrapped: true);
