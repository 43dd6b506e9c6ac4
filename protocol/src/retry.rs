//! Delays between tries. The only user of the `backoff` crate, which is unmaintained.

use std::time::Duration;

use backoff::backoff::Backoff as _;
use backoff::{ExponentialBackoff, ExponentialBackoffBuilder};

/// Moves a delay by up to a quarter either way, so that what failed together is not tried together.
/// It is a value, so that a pure function can be handed its randomness.
#[derive(Debug, Clone, Copy)]
pub struct Jitter(f64);

impl Jitter {
    pub fn random() -> Self {
        Self::from_draw(fastrand::f64())
    }

    /// `draw` is from 0 to 1.
    pub fn from_draw(draw: f64) -> Self {
        Self(0.75 + draw / 2.0)
    }
}

/// Delays that double from `first` up to `longest`. It never gives up: the caller's deadline decides that.
#[derive(Debug, Clone)]
pub struct Backoff(ExponentialBackoff);

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let mut builder = ExponentialBackoffBuilder::new();
        builder
            .with_initial_interval(first)
            .with_max_interval(longest)
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None);
        Self(builder.build())
    }

    pub fn next_delay(&mut self) -> Duration {
        self.advance().mul_f64(Jitter::random().0)
    }

    /// The delay after `failures` failures in a row, for a count that is kept elsewhere.
    pub fn after(mut self, failures: u32, jitter: Jitter) -> Duration {
        for _ in 1..failures.min(32) {
            self.advance();
        }
        self.advance().mul_f64(jitter.0)
    }

    pub fn reset(&mut self) {
        self.0.reset();
    }

    fn advance(&mut self) -> Duration {
        let delay = self.0.current_interval;
        self.0.next_backoff();
        delay
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_depends_only_on_the_count_and_the_jitter() {
        let millis = |failures, draw| {
            let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(30));
            backoff.after(failures, Jitter::from_draw(draw)).as_millis()
        };
        assert_eq!(
            [1, 2, 5, 6, u32::MAX].map(|failures| millis(failures, 0.5)),
            [1000, 2000, 16_000, 30_000, 30_000]
        );
        assert_eq!([0.0, 1.0].map(|draw| millis(3, draw)), [3000, 5000]);
    }
}
