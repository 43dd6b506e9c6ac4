//! Holds a handler to its most calls at once.
//!
//! A claim takes a commit, which is longer than a quick handler's call. So a worker claims ahead for
//! such a handler, as many requests as it gets through in a moment, and those wait here for their turn.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use stackhand_handlers::{Address, Route};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

const QUICK_MICROS: usize = 50_000;
const AHEAD_MICROS: usize = 200_000;
/// After this long without a turn, the handler is no longer quick, and the request goes back to the ledger.
pub(crate) const PATIENCE: Duration = Duration::from_millis(500);
const SLOW: usize = usize::MAX;

/// By pattern, or for hosted code by address.
#[derive(Default)]
pub(crate) struct CallLimits(Mutex<HashMap<String, Arc<CallLimit>>>);

impl CallLimits {
    pub(crate) fn of(&self, address: &Address, route: &Route) -> Arc<CallLimit> {
        let name = if address.resource_type().is_some() { &route.pattern } else { address.as_str() };
        let most = route.concurrency.unwrap_or(u16::MAX.into());
        let mut limits = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(limit) = limits.get(name).filter(|limit| limit.most == most) {
            return limit.clone();
        }
        limits.retain(|_, limit| Arc::strong_count(limit) > 1);
        limits.entry(name.to_owned()).insert_entry(CallLimit::new(most)).get().clone()
    }
}

pub(crate) struct CallLimit {
    most: usize,
    turns: Semaphore,
    reserved: AtomicUsize,
    /// A moving average of how long a call takes.
    call_micros: AtomicUsize,
}

/// The right to claim one request for the handler.
pub(crate) struct Reservation(Arc<CallLimit>);

/// The right to call it.
pub(crate) struct Turn<'a> {
    limit: &'a CallLimit,
    began: Instant,
    _permit: SemaphorePermit<'a>,
}

impl CallLimit {
    pub(crate) fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, turns: Semaphore::new(most), reserved: 0.into(), call_micros: SLOW.into() })
    }

    pub(crate) fn reserve(self: &Arc<Self>, may_claim_ahead: bool) -> Option<Reservation> {
        let allowed = match self.call_micros.load(Relaxed) {
            micros @ ..QUICK_MICROS if may_claim_ahead => {
                self.most.saturating_mul(AHEAD_MICROS / micros.max(1))
            }
            _ => self.most,
        };
        let one_more = |reserved| (reserved < allowed).then_some(reserved + 1);
        self.reserved.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| Reservation(self.clone()))
    }

    fn note_call(&self, took: Duration) {
        let longest = PATIENCE.as_micros() as usize;
        let (took, average) = (took.min(PATIENCE).as_micros() as usize, self.call_micros.load(Relaxed));
        self.call_micros.store((average.min(longest) * 7 + took) / 8, Relaxed);
    }
}

impl Reservation {
    pub(crate) async fn turn(&self, patience: Duration) -> Option<Turn<'_>> {
        let Ok(Ok(permit)) = timeout(patience, self.0.turns.acquire()).await else {
            self.0.call_micros.store(SLOW, Relaxed);
            return None;
        };
        Some(Turn { limit: &self.0, began: Instant::now(), _permit: permit })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.reserved.fetch_sub(1, Relaxed);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.limit.note_call(self.began.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reserve_all(limit: &Arc<CallLimit>) -> Vec<Reservation> {
        std::iter::from_fn(|| limit.reserve(true)).collect()
    }

    fn after_calls_of(millis: u64) -> Arc<CallLimit> {
        let limit = CallLimit::new(2);
        (0..100).for_each(|_| limit.note_call(Duration::from_millis(millis)));
        limit
    }

    #[test]
    fn only_a_handler_that_has_proved_quick_is_claimed_ahead_for() {
        assert_eq!(reserve_all(&CallLimit::new(2)).len(), 2);
        assert_eq!(reserve_all(&after_calls_of(60)).len(), 2);
        assert_eq!(reserve_all(&after_calls_of(12)).len(), 32);
        let limit = after_calls_of(12);
        assert_eq!(std::iter::from_fn(|| limit.reserve(false)).collect::<Vec<_>>().len(), 2);
    }

    #[tokio::test]
    async fn a_quick_handler_that_hangs_keeps_its_limit_and_is_no_longer_claimed_ahead_for() {
        let limit = after_calls_of(12);
        let [first, second, third] = [(); 3].map(|()| limit.reserve(true).unwrap());
        let _hung = (first.turn(PATIENCE).await.unwrap(), second.turn(PATIENCE).await.unwrap());
        assert!(third.turn(PATIENCE).await.is_none());
        drop(third);
        assert!(limit.reserve(true).is_none());
    }
}
