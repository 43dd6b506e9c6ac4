//! Holds takeovers back after an outage of the store.
//!
//! When the store returns, every lease in it has lapsed, though their workers live and are about to renew.

use std::sync::Mutex;
use std::time::Duration;

use stackhand_protocol::lock;
use tokio::time::Instant;

pub(super) struct Contact {
    lease: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// When the first question was asked that the store has not answered.
    unanswered_since: Option<Instant>,
    held_until: Option<Instant>,
}

impl Contact {
    pub(super) fn new(lease: Duration) -> Self {
        Self { lease, state: Mutex::default() }
    }

    /// Runs one of the worker's regular queries, and learns from it whether the store is there.
    pub(super) async fn watch<T, E>(&self, query: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        self.state().unanswered_since.get_or_insert_with(Instant::now);
        let answer = query.await?;
        let mut state = self.state();
        if state.unanswered_since.take().is_some_and(|since| self.is_an_outage(since)) {
            state.held_until = Some(Instant::now() + self.lease);
        }
        Ok(answer)
    }

    pub(super) fn may_take_over(&self) -> bool {
        let state = self.state();
        state.unanswered_since.is_none_or(|since| !self.is_an_outage(since))
            && state.held_until.is_none_or(|until| until <= Instant::now())
    }

    /// A lease is renewed after a quarter of it, so a shorter silence lets none lapse.
    fn is_an_outage(&self, since: Instant) -> bool {
        since.elapsed() > self.lease / 2
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        lock(&self.state)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    const LEASE: Duration = Duration::from_secs(15);

    async fn after_a_silence_of(seconds: u64) -> Contact {
        let contact = Contact::new(LEASE);
        assert!(contact.watch(async { Err::<(), ()>(()) }).await.is_err());
        sleep(Duration::from_secs(seconds)).await;
        contact.watch(async { Ok::<(), ()>(()) }).await.unwrap();
        contact
    }

    #[tokio::test(start_paused = true)]
    async fn takeovers_wait_a_lease_after_an_outage_but_not_after_a_blip() {
        assert!(after_a_silence_of(2).await.may_take_over());
        let contact = after_a_silence_of(12).await;
        assert!(!contact.may_take_over());
        sleep(LEASE).await;
        assert!(contact.may_take_over());
    }
}
