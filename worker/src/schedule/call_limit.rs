//! Holds a handler to its most calls at once.
//!
//! A claim takes a commit, which is longer than a quick handler's call. So a worker claims ahead for
//! such a handler, as many requests as it gets through in 200 ms, and those wait here for a permit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};

const QUICK_MICROS: usize = 50_000;
const AHEAD_MICROS: usize = 200_000;
/// After this long without a permit, the handler is no longer quick, and the request goes back to the ledger.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);
const SLOW: usize = usize::MAX;

pub(super) struct CallLimit {
    pub(super) most: usize,
    permits: Semaphore,
    claimed: AtomicUsize,
    /// A moving average of how long a call takes.
    call_micros: AtomicUsize,
}

/// The right to claim one request for the handler.
pub(super) struct ClaimPermit(Arc<CallLimit>);

/// The right to call it.
pub(super) struct CallPermit<'a> {
    limit: &'a CallLimit,
    began: Instant,
    _permit: SemaphorePermit<'a>,
}

impl CallLimit {
    pub(super) fn new(most: usize) -> Arc<Self> {
        Arc::new(Self { most, permits: Semaphore::new(most), claimed: 0.into(), call_micros: SLOW.into() })
    }

    pub(super) fn admit(self: &Arc<Self>, may_claim_ahead: bool) -> Option<ClaimPermit> {
        let allowed = match self.call_micros.load(Relaxed) {
            micros @ ..QUICK_MICROS if may_claim_ahead => {
                self.most.saturating_mul(AHEAD_MICROS / micros.max(1))
            }
            _ => self.most,
        };
        let one_more = |claimed| (claimed < allowed).then_some(claimed + 1);
        self.claimed.fetch_update(Relaxed, Relaxed, one_more).ok().map(|_| ClaimPermit(self.clone()))
    }

    fn note_call(&self, took: Duration) {
        let longest = PATIENCE.as_micros() as usize;
        let (took, average) = (took.min(PATIENCE).as_micros() as usize, self.call_micros.load(Relaxed));
        self.call_micros.store((average.min(longest) * 7 + took) / 8, Relaxed);
    }
}

impl ClaimPermit {
    pub(super) async fn permit(&self, patience: Duration) -> Option<CallPermit<'_>> {
        let Ok(Ok(permit)) = timeout(patience, self.0.permits.acquire()).await else {
            self.0.call_micros.store(SLOW, Relaxed);
            return None;
        };
        Some(CallPermit { limit: &self.0, began: Instant::now(), _permit: permit })
    }
}

impl Drop for ClaimPermit {
    fn drop(&mut self) {
        self.0.claimed.fetch_sub(1, Relaxed);
    }
}

impl Drop for CallPermit<'_> {
    fn drop(&mut self) {
        self.limit.note_call(self.began.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admit_all(limit: &Arc<CallLimit>) -> Vec<ClaimPermit> {
        std::iter::from_fn(|| limit.admit(true)).collect()
    }

    fn after_calls_of(millis: u64) -> Arc<CallLimit> {
        let limit = CallLimit::new(2);
        (0..100).for_each(|_| limit.note_call(Duration::from_millis(millis)));
        limit
    }

    #[test]
    fn only_a_handler_that_has_proved_quick_is_claimed_ahead_for() {
        assert_eq!(admit_all(&CallLimit::new(2)).len(), 2);
        assert_eq!(admit_all(&after_calls_of(60)).len(), 2);
        assert_eq!(admit_all(&after_calls_of(12)).len(), 32);
        let limit = after_calls_of(12);
        assert_eq!(std::iter::from_fn(|| limit.admit(false)).collect::<Vec<_>>().len(), 2);
    }

    #[tokio::test]
    async fn a_quick_handler_that_hangs_keeps_its_limit_and_is_no_longer_claimed_ahead_for() {
        let limit = after_calls_of(12);
        let [first, second, third] = [(); 3].map(|()| limit.admit(true).unwrap());
        let _hung = (first.permit(PATIENCE).await.unwrap(), second.permit(PATIENCE).await.unwrap());
        assert!(third.permit(PATIENCE).await.is_none());
        drop(third);
        assert!(limit.admit(true).is_none());
    }
}
