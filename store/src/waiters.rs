//! Wakes those who wait for a request to finish.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::lock;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<String, watch::Sender<()>>>);

/// Interest in one request, which ends when this is dropped.
pub struct Waiter {
    waiters: Arc<Waiters>,
    request_id: String,
    signal: watch::Receiver<()>,
}

impl Waiters {
    pub(crate) fn register(self: &Arc<Self>, request_id: &str) -> Waiter {
        let signal = lock(&self.0).entry(request_id.to_owned()).or_default().subscribe();
        Waiter { waiters: self.clone(), request_id: request_id.to_owned(), signal }
    }

    pub(crate) fn wake(&self, request_id: &str) {
        if let Some(signal) = lock(&self.0).get(request_id) {
            signal.send_replace(());
        }
    }

    /// For when notifications may have been missed.
    pub(crate) fn wake_all(&self) {
        lock(&self.0).values().for_each(|signal| signal.send_replace(()));
    }
}

impl Waiter {
    /// Returns when the request may have finished. Read it again to know.
    pub async fn woken(&mut self) {
        // The sender lives as long as any receiver, so this cannot fail.
        let _ = self.signal.changed().await;
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        let mut waiters = lock(&self.waiters.0);
        // Our receiver goes while the lock is held, so of two that leave together one sees zero.
        self.signal = watch::channel(()).1;
        if waiters.get(&self.request_id).is_some_and(|signal| signal.receiver_count() == 0) {
            waiters.remove(&self.request_id);
        }
    }
}
