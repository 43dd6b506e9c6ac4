//! A resource and some of its requests, as a batch's commands change them.

use bytes::Bytes;
use stackhand_protocol::{Jitter, Timestamp};

use crate::Result;
use stackhand_ledger::Resource;
use stackhand_ledger::{Decision, Entry, Event, Key, Phase};

pub(super) struct Draft {
    /// 0 if it has no row.
    pub(super) version: i64,
    pub(super) resource: Result<Resource>,
    pub(super) requests: Vec<Request>,
    /// Whether this batch read it. If not, the database may hold something else.
    pub(super) is_fresh: bool,
}

pub(super) struct Request {
    pub(super) key: Key,
    pub(super) entry: Result<Option<Entry>>,
    /// Set if this batch made the entry, with its message if it has one.
    pub(super) admitted: Option<Option<Bytes>>,
    pub(super) is_changed: bool,
}

impl Draft {
    /// Where there is no resource there is no request, since requests are purged first.
    pub(super) fn presumed_new(key: Key) -> Self {
        let requests = vec![Request::new(key, Ok(None))];
        Self { version: 0, resource: Ok(Resource::default()), requests, is_fresh: false }
    }

    pub(super) fn apply(
        &mut self,
        key: Key,
        event: &Event,
        now: Timestamp,
    ) -> Result<(Decision, Option<Key>)> {
        let request = self.requests.iter_mut().find(|request| request.key == key);
        let request = request.expect("every command's entry is loaded");
        let resource = self.resource.as_mut().map_err(|error| error.clone())?;
        let entry = request.entry.as_mut().map_err(|error| error.clone())?;
        let applied = stackhand_ledger::apply(key, resource, entry, event, now, Jitter::random());
        if applied.admitted {
            request.admitted = Some(event.body());
        }
        request.is_changed |= applied.changed;
        Ok((applied.decision, applied.wake))
    }

    pub(super) fn is_changed(&self) -> bool {
        self.requests.iter().any(|request| request.is_changed)
    }
}

impl Request {
    pub(super) fn new(key: Key, entry: Result<Option<Entry>>) -> Self {
        Self { key, entry, admitted: None, is_changed: false }
    }

    pub(super) fn is_leased(&self, now: Timestamp) -> bool {
        let Ok(Some(Entry { phase: Phase::Running(lease) | Phase::Replying(lease), .. })) = &self.entry
        else {
            return false;
        };
        now < lease.until
    }
}
