//! This machine's time, by both of its clocks.
//!
//! The steady clock stands still while a machine is suspended, though the store's runs on. The wall
//! clock counts that time, but can be set. So whatever stands in for the store's time reads both.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

/// Where a process reads its [`LocalTime`].
#[derive(Debug, Clone, Copy, Default)]
pub enum Clock {
    #[default]
    System,
    /// The wall clock keeps step with Tokio's from this time on, so that a simulation can pause both.
    SteadyFrom(LocalTime),
}

impl Clock {
    pub fn now(self) -> LocalTime {
        match self {
            Self::System => LocalTime { steady: Instant::now(), wall: SystemTime::now() },
            Self::SteadyFrom(start) => start + start.steady.elapsed(),
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct LocalTime {
    pub steady: Instant,
    pub wall: SystemTime,
}

impl LocalTime {
    /// A time has passed once either clock says so.
    pub fn is_before(self, other: Self) -> bool {
        self.steady < other.steady && self.wall < other.wall
    }

    /// `None` where the two clocks disagree by more than `tolerance`.
    pub fn since(self, earlier: Self, tolerance: Duration) -> Option<Duration> {
        let (steady, wall) = (self.steady - earlier.steady, self.wall.duration_since(earlier.wall).ok()?);
        (steady.abs_diff(wall) <= tolerance).then_some(steady)
    }
}

impl Add<Duration> for LocalTime {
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
        let (start, lease) = (Clock::System.now(), Duration::from_secs(15));
        let (end, much_later) = (start + lease, start + lease * 2);
        assert!((start + lease / 2).is_before(end));
        let after_a_suspend = LocalTime { wall: much_later.wall, ..start };
        let after_the_clock_was_set_back = LocalTime { steady: much_later.steady, ..start };
        assert!(!after_a_suspend.is_before(end) && !after_the_clock_was_set_back.is_before(end));
    }
}
