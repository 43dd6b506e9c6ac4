//! How long each handler's calls take, so that an overloaded worker starts those that can still finish.
//!
//! Always taking the nearest deadline would, under a steady overload, start every call too late.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use stackhand_protocol::lock;

const CALLS_KEPT: usize = 16;
/// Any publisher can invent an address.
const MOST_ADDRESSES: usize = 4096;

/// The latest calls of each address.
#[derive(Default)]
pub(super) struct CallTimes(Mutex<HashMap<String, VecDeque<Duration>>>);

impl CallTimes {
    pub(super) fn note(&self, address: &str, time: Duration) {
        let mut addresses = lock(&self.0);
        if let Some(latest) = addresses.get_mut(address) {
            latest.truncate(CALLS_KEPT - 1);
            return latest.push_front(time);
        }
        if addresses.len() >= MOST_ADDRESSES {
            addresses.clear();
        }
        addresses.insert(address.to_owned(), [time].into());
    }

    /// A quarter more than three calls in four have taken. Zero until one has ended.
    pub(super) fn allowance(&self, address: &str) -> Duration {
        let mut latest = Vec::from(lock(&self.0).get(address).cloned().unwrap_or_default());
        latest.sort();
        latest.get(latest.len() * 3 / 4).map_or(Duration::ZERO, |time| *time * 5 / 4)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_allowance_follows_the_latest_calls_and_ignores_a_rare_hang() {
        let times = CallTimes::default();
        assert_eq!(times.allowance("A"), Duration::ZERO);
        for seconds in [[60; 16], [4; 16]].concat().into_iter().chain([3600]) {
            times.note("A", Duration::from_secs(seconds));
        }
        assert_eq!((times.allowance("A"), times.allowance("B")), (Duration::from_secs(5), Duration::ZERO));
    }
}
