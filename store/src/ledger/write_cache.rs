//! What a commit takes the database to hold, without reading it.
//!
//! Whoever holds a lease is likely to write next, so what such a commit wrote is kept. A busy process
//! also presumes that a Create's resource is new. Both are safe, because a write holds only if the
//! version that it started from still stands.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use stackhand_protocol::{RequestType, Timestamp};

use super::draft::Draft;
use super::{Event, Key};

const TIDY_EVERY: Duration = Duration::from_secs(1);
/// With fewer leases than this, a read costs nothing that matters.
const BUSY_FROM: usize = 8;

/// By resource.
pub(super) type Drafts = HashMap<u128, Box<Draft>>;

#[derive(Default)]
pub(super) struct WriteCache {
    leased: Drafts,
    /// Resources that were presumed new, and are not.
    mistaken: HashSet<u128>,
    tidy_at: Option<Timestamp>,
}

pub(super) struct Presumed {
    pub(super) drafts: Drafts,
    /// What must be read.
    pub(super) missing: Vec<Key>,
    pub(super) is_busy: bool,
}

impl WriteCache {
    pub(super) fn take(&mut self, commands: &[(Key, Event)]) -> Presumed {
        let mut keys: Vec<_> = commands.iter().map(|(key, event)| (*key, is_create(event))).collect();
        keys.sort_unstable();
        keys.dedup_by_key(|(key, _)| *key);
        let is_busy = self.leased.len() >= BUSY_FROM;
        let (mut drafts, mut missing) = (Drafts::with_capacity(keys.len()), Vec::new());
        for keys in keys.chunk_by(|(a, _), (b, _)| a.resource() == b.resource()) {
            let resource = keys[0].0.resource();
            let draft = match (self.leased.remove(&resource), keys) {
                (Some(kept), [(key, _)]) if kept.requests[0].key == *key => kept,
                (None, [(key, true)]) if !self.mistaken.remove(&resource) && is_busy => {
                    Box::new(Draft::presumed_new(*key))
                }
                _ => {
                    missing.extend(keys.iter().map(|(key, _)| key));
                    continue;
                }
            };
            drafts.insert(resource, draft);
        }
        Presumed { drafts, missing, is_busy }
    }

    /// `won` are the resources that were written.
    pub(super) fn learn(&mut self, drafts: Drafts, won: &HashSet<u128>, now: Timestamp) {
        if self.tidy_at.is_none_or(|at| at <= now) {
            self.leased.retain(|_, draft| draft.requests[0].is_leased(now));
            self.mistaken.clear();
            self.tidy_at = Some(now + TIDY_EVERY);
        }
        for (resource, mut draft) in drafts {
            if !won.contains(&resource) {
                self.mistaken.extend((draft.version == 0).then_some(resource));
                continue;
            }
            draft.requests.retain(|request| request.is_leased(now));
            draft.requests.truncate(1);
            let Some(request) = draft.requests.first_mut() else { continue };
            (request.admitted, request.is_changed) = (None, false);
            (draft.version, draft.is_fresh) = (draft.version + 1, false);
            self.leased.insert(resource, draft);
        }
    }
}

fn is_create(event: &Event) -> bool {
    matches!(event, Event::Admit(_, arrival) if arrival.subject.request_type == RequestType::Create)
}
