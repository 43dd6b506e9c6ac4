//! Lets a resource's messages reach the ledger in the order that their queue gave them.
//!
//! Each message has a task of its own, and the first to be admitted is the first to run. One fetch may
//! bring several of a resource, also from a FIFO queue.

use std::collections::HashMap;

use stackhand_ledger::Key;
use tokio::sync::oneshot::{self, error::TryRecvError};

const FEWEST_TO_TIDY: usize = 64;

#[derive(Default)]
pub(super) struct AdmissionOrder {
    /// For each resource, a signal that fires when its latest message is admitted.
    latest: HashMap<u128, oneshot::Receiver<()>>,
    tidy_at: usize,
}

pub(super) struct Ticket {
    ahead: Option<oneshot::Receiver<()>>,
    admitted: oneshot::Sender<()>,
}

impl AdmissionOrder {
    pub(super) fn ticket(&mut self, key: Key) -> Ticket {
        if self.latest.len() >= self.tidy_at {
            self.latest.retain(|_, admitted| is_undecided(admitted));
            self.tidy_at = FEWEST_TO_TIDY.max(2 * self.latest.len());
        }
        let (admitted, latest) = oneshot::channel();
        let mut ahead = self.latest.insert(key.resource(), latest);
        Ticket { ahead: ahead.take_if(is_undecided), admitted }
    }
}

fn is_undecided(admitted: &mut oneshot::Receiver<()>) -> bool {
    admitted.try_recv() == Err(TryRecvError::Empty)
}

impl Ticket {
    /// Waits for the message ahead. Returns what to tell once this one is admitted, or `None` if that one
    /// goes back to its queue, as this must then too.
    pub(super) async fn turn(self) -> Option<oneshot::Sender<()>> {
        if let Some(ahead) = self.ahead {
            ahead.await.ok()?;
        }
        Some(self.admitted)
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    fn key(resource: usize) -> Key {
        format!("{resource:x}-0").parse().unwrap()
    }

    #[test]
    fn a_message_waits_only_for_its_own_resource_and_the_admitted_are_forgotten() {
        let mut order = AdmissionOrder::default();
        let first = order.ticket(key(0)).turn().now_or_never().flatten().unwrap();
        for other in 1..1000 {
            assert!(order.ticket(key(other)).turn().now_or_never().flatten().is_some());
        }
        assert!(order.latest.len() <= FEWEST_TO_TIDY);

        let mut second = pin!(order.ticket(key(0)).turn());
        assert!(second.as_mut().now_or_never().is_none());
        first.send(()).unwrap();
        assert!(second.now_or_never().flatten().is_some());
    }

    #[test]
    fn messages_behind_one_that_goes_back_go_back_too_and_may_come_again() {
        let mut order = AdmissionOrder::default();
        let [first, second, third] = [(); 3].map(|()| order.ticket(key(0)));
        drop(first);
        assert!(second.turn().now_or_never().unwrap().is_none());
        assert!(third.turn().now_or_never().unwrap().is_none());
        assert!(order.ticket(key(0)).turn().now_or_never().unwrap().is_some());
    }
}
