//! What can be asked of a ledger without changing a request.

use std::collections::BTreeMap;

use async_trait::async_trait;
use bytes::Bytes;
use stackhand_ledger::{Entry, Key, Phase};
use stackhand_protocol::{Outputs, Timestamp};

use crate::Result;

/// The requests of one queue for one handler. Slots are shared fairly among lanes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lane {
    pub queue: String,
    /// See [`Entry::address`].
    pub address: String,
}

impl Lane {
    pub fn has(&self, entry: &Entry) -> bool {
        entry.queue == self.queue && entry.address() == self.address
    }
}

/// The first requests of a lane that are due for a slot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backlog {
    pub lane: Lane,
    pub requests: usize,
    /// The largest [`Entry::weight`] among them.
    pub weight: usize,
}

impl Backlog {
    /// Sorts due entries into their lanes.
    pub fn of<'a>(due: impl Iterator<Item = &'a Entry>, limit: usize) -> Vec<Self> {
        let mut lanes = BTreeMap::new();
        for entry in due {
            let backlog = lanes.entry((&entry.queue, entry.address())).or_insert_with(|| {
                let lane = Lane { queue: entry.queue.clone(), address: entry.address().to_owned() };
                Self { lane, requests: 0, weight: 0 }
            });
            if backlog.requests < limit {
                (backlog.requests, backlog.weight) = (backlog.requests + 1, backlog.weight.max(entry.weight));
            }
        }
        lanes.into_values().collect()
    }
}

/// A request that one worker has reserved. [`Event::Resume`](stackhand_ledger::Event::Resume) decides whether it gets it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Due {
    pub key: Key,
    pub request_id: String,
}

impl From<(Key, &Entry)> for Due {
    fn from((key, entry): (Key, &Entry)) -> Self {
        Self { key, request_id: entry.subject.request_id.clone() }
    }
}

/// How many of a queue's requests are in one state.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRequests {
    pub queue: String,
    /// One of [`STATES`](Self::STATES).
    pub state: String,
    pub count: usize,
}

impl OpenRequests {
    /// Due for a slot.
    pub const WAITING: &str = "waiting";
    /// Not yet due: it waits for its next poll, a retry or its resource.
    pub const PARKED: &str = "parked";
    pub const RUNNING: &str = "running";
    pub const REPLYING: &str = "replying";
    pub const STATES: [&str; 4] = [Self::WAITING, Self::PARKED, Self::RUNNING, Self::REPLYING];

    /// Only the time tells a parked request from a waiting one.
    pub(super) fn state_of(phase: &Phase) -> &'static str {
        match phase {
            Phase::Waiting { .. } => Self::WAITING,
            Phase::Running(_) => Self::RUNNING,
            Phase::Replying(_) | Phase::Unsent { .. } | Phase::Finished => Self::REPLYING,
        }
    }
}

/// A reservation only keeps other workers from picking the same request, and lapses in a moment.
#[async_trait]
pub trait Queries: Send + Sync + 'static {
    /// The lanes of `queues` that have requests due for a slot. No lane is counted past `limit`.
    async fn backlog(&self, queues: &[String], limit: usize) -> Result<Vec<Backlog>>;

    /// Reserves those of a lane's due requests whose deadlines are nearest.
    async fn reserve_to_run(&self, lane: &Lane, limit: usize) -> Result<Vec<Due>>;

    /// Reserves requests that need no slot: those of `queues` with a reply to send, and any that are out of time.
    async fn reserve_to_answer(&self, queues: &[String], limit: usize) -> Result<Vec<Due>>;

    /// Keeps a request that cannot be read from being due for a while, and past its deadline for good.
    async fn set_aside(&self, key: Key) -> Result<()>;

    async fn entry(&self, key: Key) -> Result<Option<Entry>>;

    /// The request's message as it arrived, URLs included.
    async fn body(&self, key: Key) -> Result<Option<Bytes>>;

    async fn outputs(&self, stack_id: &str, logical_id: &str) -> Result<Option<Outputs>>;

    /// The earliest deadline among the requests that have no outcome yet.
    async fn nearest_deadline(&self) -> Result<Option<Timestamp>>;

    async fn open_requests(&self) -> Result<Vec<OpenRequests>>;
}
