//! Bounds the replies that wait for one host, since those hold no slot.

use std::collections::HashMap;
use std::sync::Mutex;

use stackhand_protocol::{ResponseUrl, lock};
use url::Origin;

const MOST_FOR_A_HOST: usize = 256;

/// How many slow sends each host has.
#[derive(Default)]
pub(super) struct SlowHosts(Mutex<HashMap<Origin, usize>>);

/// Counts one slow send, until it is dropped.
pub(super) struct SlowSend<'a>(&'a SlowHosts, Origin);

impl SlowHosts {
    pub(super) fn is_full(&self, url: &ResponseUrl) -> bool {
        let hosts = lock(&self.0);
        !hosts.is_empty() && hosts.get(&url.expose().origin()) >= Some(&MOST_FOR_A_HOST)
    }

    pub(super) fn count(&self, url: &ResponseUrl) -> SlowSend<'_> {
        let origin = url.expose().origin();
        *lock(&self.0).entry(origin.clone()).or_default() += 1;
        SlowSend(self, origin)
    }
}

impl Drop for SlowSend<'_> {
    fn drop(&mut self) {
        let mut hosts = lock(&self.0.0);
        match hosts.get_mut(&self.1) {
            Some(sends @ 2..) => *sends -= 1,
            _ => drop(hosts.remove(&self.1)),
        }
    }
}
