//! The only user of the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// Delays that double from `first` up to `longest`, each moved by up to a quarter either way.
/// It never gives up: the caller's deadline decides that.
#[derive(Debug, Clone)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder
            .with_initial_interval(first)
            .with_max_interval(longest)
            .with_multiplier(2.0)
            .with_randomization_factor(0.25)
            .with_max_elapsed_time(None);
        Self(builder.build())
    }

    pub fn next_delay(&mut self) -> Duration {
        self.0.next_backoff().unwrap_or(self.0.max_interval)
    }

    /// The delay after `failures` failures in a row, for a count that is kept elsewhere.
    pub fn after(mut self, failures: u32) -> Duration {
        for _ in 1..failures.min(32) {
            self.next_delay();
        }
        self.next_delay()
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }
}
