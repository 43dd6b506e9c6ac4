//! The ledger of a worker that has no store.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Mutex;

use bytes::Bytes;
use stackhand_ledger::{Phase, StepKind};
use stackhand_protocol::{Jitter, Timestamp};
use tokio::sync::oneshot;

use super::packed::Packable;
use super::{Decision, Due, Entry, Event, Key, Outputs, Wanted};
use crate::lock;
use stackhand_ledger::Resource;

pub(super) struct Memory {
    capacity: usize,
    state: Mutex<State>,
}

/// The large maps are trees, since a hash table that sees this much turnover grows to thrice its content.
#[derive(Default)]
struct State {
    /// Each with the number of its entries.
    resources: BTreeMap<u128, (Packable<Resource>, usize)>,
    entries: BTreeMap<Key, Slot>,
    unfinished: HashMap<Key, Unfinished>,
    /// Oldest first. Each key is here once, from its first finish on.
    forgettable: VecDeque<Key>,
}

#[derive(Default)]
struct Slot {
    /// Packed while it is finished.
    entry: Packable<Option<Entry>>,
    is_forgettable: bool,
}

#[derive(Default)]
struct Unfinished {
    body: Option<Bytes>,
    watchers: Vec<oneshot::Sender<Option<String>>>,
}

impl Memory {
    pub(super) fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default() }
    }

    pub(super) fn apply(&self, key: Key, event: &Event) -> (Decision, Option<Key>) {
        let state = &mut *lock(&self.state);
        let (resource, entries) = state.resources.entry(key.resource()).or_default();
        let slot = state.entries.entry(key).or_insert_with(|| {
            *entries += 1;
            Slot::default()
        });
        let applied = stackhand_ledger::apply(
            key,
            resource.open(),
            slot.entry.open(),
            event,
            Timestamp::now(),
            Jitter::random(),
        );
        match slot.entry.open() {
            None => state.forget(key),
            Some(entry) if entry.phase == Phase::Finished => {
                for watcher in state.unfinished.remove(&key).unwrap_or_default().watchers {
                    let _ = watcher.send(entry.send_error().map(str::to_owned));
                }
                // Nothing shows a timeline without a store, and it is half of an entry.
                entry.timeline.keep_only(StepKind::ReplySent);
                slot.entry.pack();
                if resource.open().first_in_line().is_none() {
                    resource.pack();
                }
                if !std::mem::replace(&mut slot.is_forgettable, true) {
                    state.forgettable.push_back(key);
                    state.shrink_to(self.capacity);
                }
            }
            Some(_) => {
                let unfinished = state.unfinished.entry(key).or_default();
                if applied.admitted {
                    unfinished.body = event.body();
                }
            }
        }
        (applied.decision, applied.wake)
    }

    pub(super) fn due(&self, wanted: &Wanted<'_>, limit: usize) -> Vec<Due> {
        let (state, now) = (lock(&self.state), Timestamp::now());
        let due_at = |entry: &Entry| {
            let schedule = entry.schedule();
            match wanted {
                Wanted::ToRun { queues, except_types } => schedule.run_at.filter(|_| {
                    queues.contains(&entry.queue) && !except_types.contains(&entry.subject.resource_type)
                }),
                Wanted::ToAnswer { queues } => {
                    schedule.send_at.filter(|_| queues.contains(&entry.queue)).or(schedule.rescue_at)
                }
            }
        };
        let mut due: Vec<_> = (state.unfinished_entries())
            .filter_map(|(key, entry)| Some((due_at(entry).filter(|at| *at <= now)?, key, &entry.subject)))
            .collect();
        due.sort_by_key(|(at, key, _)| (*at, *key));
        due.into_iter()
            .take(limit)
            .map(|(_, key, subject)| Due {
                key,
                request_id: subject.request_id.clone(),
                resource_type: subject.resource_type.clone(),
            })
            .collect()
    }

    pub(super) fn entry(&self, key: Key) -> Option<Entry> {
        lock(&self.state).entries.get(&key)?.entry.copy()
    }

    pub(super) fn body(&self, key: Key) -> Option<Bytes> {
        lock(&self.state).unfinished.get(&key)?.body.clone()
    }

    pub(super) fn outputs(&self, resource: u128) -> Option<Outputs> {
        lock(&self.state).resources.get(&resource)?.0.copy().outputs
    }

    pub(super) fn nearest_deadline(&self) -> Option<Timestamp> {
        let state = lock(&self.state);
        state
            .unfinished_entries()
            .filter(|(_, entry)| entry.reply.is_none())
            .map(|(_, entry)| entry.deadline.at)
            .min()
    }

    pub(super) async fn finished(&self, key: Key) -> Option<String> {
        let (watcher, finished) = oneshot::channel();
        {
            let mut state = lock(&self.state);
            match state.unfinished.get_mut(&key) {
                Some(unfinished) => unfinished.watchers.push(watcher),
                None => return state.entries.get(&key)?.entry.copy()?.send_error().map(str::to_owned),
            }
        }
        finished.await.ok()?
    }
}

impl State {
    fn unfinished_entries(&self) -> impl Iterator<Item = (Key, &Entry)> {
        self.unfinished
            .keys()
            .filter_map(|key| Some((*key, self.entries.get(key)?.entry.if_open()?.as_ref()?)))
    }

    fn shrink_to(&mut self, capacity: usize) {
        while self.forgettable.len() > capacity
            && let Some(key) = self.forgettable.pop_front()
        {
            match self.entries.get_mut(&key) {
                // A duplicate has reopened it. It joins the queue again when it finishes.
                Some(slot) if self.unfinished.contains_key(&key) => slot.is_forgettable = false,
                _ => self.forget(key),
            }
        }
    }

    fn forget(&mut self, key: Key) {
        self.entries.remove(&key);
        if let Some((_, entries)) = self.resources.get_mut(&key.resource()) {
            *entries -= 1;
            if *entries == 0 {
                self.resources.remove(&key.resource());
            }
        }
    }
}
