//! A point in time by two clocks, for leases.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// The steady clock stands still while a machine is suspended, though the store's runs on. The wall
/// clock counts that time, but can be set back. So a moment has passed once either clock says so.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) steady: Instant,
    wall: SystemTime,
}

impl Moment {
    pub(crate) fn now() -> Self {
        Self { steady: Instant::now(), wall: SystemTime::now() }
    }

    pub(crate) fn is_before(self, other: Self) -> bool {
        self.steady < other.steady && self.wall < other.wall
    }
}

impl Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { steady: self.steady + duration, wall: self.wall + duration }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_ends_when_either_clock_says_so() {
        let (start, lease) = (Moment::now(), Duration::from_secs(15));
        let (end, much_later) = (start + lease, start + lease * 2);
        assert!((start + lease / 2).is_before(end));
        let after_a_suspend = Moment { wall: much_later.wall, ..start };
        let after_the_clock_was_set_back = Moment { steady: much_later.steady, ..start };
        assert!(!after_a_suspend.is_before(end) && !after_the_clock_was_set_back.is_before(end));
    }
}
