//! Wakes those who wait for a request to finish.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stackhand_ledger::operation::Operation;
use tokio::sync::watch;

use crate::lock;

/// The operation, once this process has finished it.
type News = Option<Arc<Operation>>;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<String, watch::Sender<News>>>);

/// Interest in one request, which ends when this is dropped.
pub struct Waiter {
    waiters: Arc<Waiters>,
    request_id: String,
    /// Present until the drop.
    signal: Option<watch::Receiver<News>>,
}

impl Waiters {
    pub(crate) fn register(self: &Arc<Self>, request_id: &str) -> Waiter {
        let signal = Some(lock(&self.0).entry(request_id.to_owned()).or_default().subscribe());
        Waiter { waiters: self.clone(), request_id: request_id.to_owned(), signal }
    }

    pub(crate) fn wake(&self, request_id: &str) {
        if let Some(signal) = lock(&self.0).get(request_id) {
            signal.send_modify(|_| {});
        }
    }

    /// Hands waiters the finished operation, so that they need not read it.
    pub(crate) fn hand_over(&self, finished: &Operation) {
        if let Some(signal) = lock(&self.0).get(&finished.subject.request_id) {
            signal.send_replace(Some(Arc::new(finished.clone())));
        }
    }

    /// How many requests are waited for.
    pub(crate) fn count(&self) -> usize {
        lock(&self.0).len()
    }

    /// For when notifications may have been missed.
    pub(crate) fn wake_all(&self) {
        lock(&self.0).values().for_each(|signal| signal.send_modify(|_| {}));
    }
}

impl Waiter {
    /// Returns when the request may have finished. Read it again to know.
    pub async fn woken(&mut self) {
        if let Some(signal) = &mut self.signal {
            // The sender lives as long as any receiver, so this cannot fail.
            let _ = signal.changed().await;
        }
    }

    /// The request's operation, if this process has finished it.
    pub fn finished(&self) -> Option<Arc<Operation>> {
        self.signal.as_ref()?.borrow().clone()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = lock(&self.waiters.0);
        // Our receiver goes while the lock is held, so of two that leave together one sees zero.
        self.signal = None;
        if waiters.get(&self.request_id).is_some_and(|signal| signal.receiver_count() == 0) {
            waiters.remove(&self.request_id);
        }
    }
}
