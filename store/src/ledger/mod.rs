//! The ledger: what workers must remember. Claims, attempts, progress and replies.

mod committer;
mod draft;
mod durable;
mod memory;
mod packed;
mod rows;
mod write_cache;

use std::sync::Arc;

use bytes::Bytes;
use stackhand_ledger::{Decision, Entry, Event, Key};
use stackhand_protocol::{Outputs, Timestamp};
use tokio::sync::Notify;

pub(crate) use rows::open_entry;

use crate::{Core, Result};
use durable::Durable;
use memory::Memory;

/// A handle on a ledger, cheap to clone.
#[derive(Clone)]
pub struct Ledger {
    backend: Backend,
    woken: Arc<Notify>,
}

#[derive(Clone)]
enum Backend {
    Durable(Arc<Durable>),
    Memory(Arc<Memory>),
}

/// Which due entries a worker asks for.
pub enum Wanted<'a> {
    /// Those of its queues that need a slot, but for resource types whose handler is full.
    ToRun { queues: &'a [String], except_types: &'a [String] },
    /// Those of its queues with a reply to send, and those of any queue that are out of time.
    ToAnswer { queues: &'a [String] },
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Due {
    pub key: Key,
    pub request_id: String,
    pub resource_type: String,
}

impl Ledger {
    pub(crate) fn durable(core: Arc<Core>) -> Self {
        Self { backend: Backend::Durable(Arc::new(Durable::new(core))), woken: Arc::default() }
    }

    /// A ledger that dies with its process, and remembers the last `capacity` finished requests.
    pub fn in_memory(capacity: usize) -> Self {
        Self { backend: Backend::Memory(Arc::new(Memory::new(capacity))), woken: Arc::default() }
    }

    /// Whether an admitted request is safe without its message.
    pub fn is_durable(&self) -> bool {
        matches!(self.backend, Backend::Durable(_))
    }

    /// After an error the event may or may not have taken effect, and is safe to repeat.
    pub async fn apply(&self, key: Key, event: Event) -> Result<Decision> {
        let (decision, wake) = self.apply_one(key, event).await?;
        if let Some(next) = wake {
            let ledger = self.clone();
            // If this fails, the next in line still wakes by itself, a lease later.
            tokio::spawn(async move {
                let _ = ledger.apply_one(next, Event::Wake).await;
                ledger.woken.notify_one();
            });
        }
        Ok(decision)
    }

    async fn apply_one(&self, key: Key, event: Event) -> Result<(Decision, Option<Key>)> {
        match &self.backend {
            Backend::Durable(durable) => durable.apply(key, event).await,
            Backend::Memory(memory) => Ok(memory.apply(key, &event)),
        }
    }

    /// Returns when this process has made a waiting request due.
    pub async fn woken(&self) {
        self.woken.notified().await;
    }

    /// Entries whose time has come, longest overdue first. [`Event::Resume`] decides who gets each.
    pub async fn due(&self, wanted: Wanted<'_>, limit: usize) -> Result<Vec<Due>> {
        match &self.backend {
            Backend::Durable(durable) => durable.due(wanted, limit).await,
            Backend::Memory(memory) => Ok(memory.due(&wanted, limit)),
        }
    }

    pub async fn entry(&self, key: Key) -> Result<Option<Entry>> {
        match &self.backend {
            Backend::Durable(durable) => durable.entry(key).await,
            Backend::Memory(memory) => Ok(memory.entry(key)),
        }
    }

    /// The request's JSON as it arrived, URLs included.
    pub async fn body(&self, key: Key) -> Result<Option<Bytes>> {
        match &self.backend {
            Backend::Durable(durable) => durable.body(key).await,
            Backend::Memory(memory) => Ok(memory.body(key)),
        }
    }

    pub async fn outputs(&self, stack_id: &str, logical_id: &str) -> Result<Option<Outputs>> {
        let resource = Key::resource_of(stack_id, logical_id);
        match &self.backend {
            Backend::Durable(durable) => durable.outputs(resource).await,
            Backend::Memory(memory) => Ok(memory.outputs(resource)),
        }
    }

    /// The earliest deadline among the requests that have no outcome yet.
    pub async fn nearest_deadline(&self) -> Result<Option<Timestamp>> {
        match &self.backend {
            Backend::Durable(durable) => durable.nearest_deadline().await,
            Backend::Memory(memory) => Ok(memory.nearest_deadline()),
        }
    }

    /// Returns once the request's message may be removed from its queue: at once if the ledger is
    /// durable, else when the request is finished, with why its reply did not arrive if it did not.
    pub async fn released(&self, key: Key) -> Option<String> {
        match &self.backend {
            Backend::Durable(_) => None,
            Backend::Memory(memory) => memory.finished(key).await,
        }
    }
}
