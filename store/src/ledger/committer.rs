//! Applies a batch of events to the ledger in the database.
//!
//! Whoever holds a lease is likely to write next, so what such a commit wrote is kept, and the next
//! starts from it without a read. That is safe because a write holds only if its version still stands.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use stackhand_protocol::Timestamp;

use super::key::resource_id;
use super::resource::Resource;
use super::rows::{self, REQUESTS, RESOURCES};
use super::{Decision, Entry, Event, Key, Phase, machine};
use crate::batch::{Commit, Results};
use crate::sql::Session;
use crate::{Core, Result, lock};

const TIDY_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Committer {
    core: Arc<Core>,
    leased: Mutex<Leased>,
}

#[derive(Default)]
struct Leased {
    by_resource: HashMap<u128, Box<Draft>>,
    tidy_at: Option<Timestamp>,
}

/// A resource and some of its requests, as a batch's commands change them.
struct Draft {
    version: i64,
    resource: Result<Resource>,
    requests: Vec<Request>,
    /// Whether this batch read it. If not, another process may have changed it.
    is_fresh: bool,
}

struct Request {
    key: Key,
    entry: Result<Option<Entry>>,
    /// Set if this batch made the entry, with its message if it has one.
    admitted: Option<Option<Bytes>>,
    is_changed: bool,
}

type Drafts = HashMap<u128, Box<Draft>>;

impl Commit for Committer {
    type Command = (Key, Event);
    type Output = (Decision, Option<Key>);

    fn bytes(&self, (_, event): &Self::Command) -> usize {
        if let Event::Admit(_, arrival) = event { arrival.body.len() } else { 0 }
    }

    async fn commit(&self, commands: &[Self::Command]) -> Result<Results<Self::Output>> {
        let mut session = self.core.db.for_commit().await?;
        let (mut drafts, now) = self.load(&mut session, commands).await?;
        let apply = |(key, event): &Self::Command| {
            drafts.get_mut(&key.resource).expect("every command's resource is loaded").apply(*key, event, now)
        };
        let results: Vec<_> = commands.iter().map(apply).collect();
        let won = self.save(&mut session, &drafts).await?;
        // What changed nothing has proved nothing, so it stands only on what was just read.
        let stands = |resource| {
            let draft: &Draft = &drafts[&resource];
            if draft.is_changed() { won.contains(&resource) } else { draft.is_fresh }
        };
        let results = commands.iter().zip(results);
        let results = results.map(|((key, _), result)| stands(key.resource).then_some(result)).collect();
        self.keep_leased(drafts.into_iter().filter(|(resource, _)| won.contains(resource)), now);
        Ok(results)
    }
}

impl Committer {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self { core, leased: Mutex::default() }
    }

    /// Returns the drafts that are kept and have all that the commands need, and the keys to read.
    fn take_leased(&self, commands: &[(Key, Event)]) -> (Drafts, Vec<Key>) {
        let mut keys: Vec<_> = commands.iter().map(|(key, _)| *key).collect();
        keys.sort_unstable();
        keys.dedup();
        let (mut leased, mut drafts, mut missing) =
            (lock(&self.leased), Drafts::with_capacity(keys.len()), Vec::new());
        for keys in keys.chunk_by(|a, b| a.resource == b.resource) {
            match leased.by_resource.remove(&keys[0].resource) {
                Some(kept) if keys == [kept.requests[0].key] => drop(drafts.insert(keys[0].resource, kept)),
                _ => missing.extend(keys),
            }
        }
        (drafts, missing)
    }

    fn keep_leased(&self, written: impl Iterator<Item = (u128, Box<Draft>)>, now: Timestamp) {
        let mut leased = lock(&self.leased);
        for (resource, mut draft) in written {
            draft.requests.retain(|request| request.is_leased(now));
            draft.requests.truncate(1);
            let Some(request) = draft.requests.first_mut() else { continue };
            (request.admitted, request.is_changed) = (None, false);
            (draft.version, draft.is_fresh) = (draft.version + 1, false);
            leased.by_resource.insert(resource, draft);
        }
        if leased.tidy_at.is_none_or(|at| at <= now) {
            leased.by_resource.retain(|_, draft| draft.requests[0].is_leased(now));
            leased.tidy_at = Some(now + TIDY_EVERY);
        }
    }

    /// Asks the database even if every draft is kept, since only its clock counts.
    async fn load(
        &self,
        session: &mut Session<'_>,
        commands: &[(Key, Event)],
    ) -> Result<(Drafts, Timestamp)> {
        let (keyring, (mut drafts, missing)) = (&self.core.keyring, self.take_leased(commands));
        let resource_ids: Vec<_> = missing.iter().map(|key| resource_id(key.resource)).collect();
        let request_ids: Vec<_> = missing.iter().map(Key::to_string).collect();
        let wanted = vec![(&RESOURCES, resource_ids.clone()), (&REQUESTS, request_ids.clone())];
        let snapshot = session.load(wanted).await?;
        for ((key, resource_id), id) in missing.into_iter().zip(resource_ids).zip(request_ids) {
            let draft = drafts.entry(key.resource).or_insert_with(|| {
                let (version, resource) = match snapshot.tables[0].get(&resource_id) {
                    Some((version, sealed)) => (*version, rows::open_resource(keyring, &resource_id, sealed)),
                    None => (0, Ok(Resource::default())),
                };
                Box::new(Draft { version, resource, requests: Vec::with_capacity(1), is_fresh: true })
            });
            let entry = snapshot.tables[1].get(&id).map(|(_, sealed)| rows::open_entry(keyring, &id, sealed));
            draft.requests.push(Request { key, entry: entry.transpose(), admitted: None, is_changed: false });
        }
        Ok((drafts, snapshot.now))
    }

    /// Returns the resources that were written.
    async fn save(&self, session: &mut Session<'_>, drafts: &Drafts) -> Result<HashSet<u128>> {
        let keyring = &self.core.keyring;
        let (mut resources, mut requests, mut answered) = (Vec::new(), Vec::new(), Vec::new());
        for (resource, draft) in drafts.iter().filter(|(_, draft)| draft.is_changed()) {
            let (id, Ok(state)) = (resource_id(*resource), &draft.resource) else { continue };
            for request in draft.requests.iter().filter(|request| request.is_changed) {
                let Ok(Some(entry)) = &request.entry else { continue };
                let row =
                    rows::request_row(keyring, request.key, draft.version, entry, request.admitted.as_ref());
                requests.push((id.clone(), row));
                if entry.reply.is_some() && entry.is_direct() {
                    answered.push(&entry.subject.request_id);
                }
            }
            resources.push(rows::resource_row(keyring, id, draft.version, state));
        }
        let won = session.save_with(&RESOURCES, resources, &REQUESTS, requests).await?;
        answered.into_iter().for_each(|request_id| self.core.waiters.wake(request_id));
        Ok(won.iter().filter_map(|id| u128::from_str_radix(id, 16).ok()).collect())
    }
}

impl Draft {
    fn apply(&mut self, key: Key, event: &Event, now: Timestamp) -> Result<(Decision, Option<Key>)> {
        let request = self.requests.iter_mut().find(|request| request.key == key);
        let request = request.expect("every command's entry is loaded");
        let resource = self.resource.as_mut().map_err(|error| error.clone())?;
        let entry = request.entry.as_mut().map_err(|error| error.clone())?;
        let applied = machine::apply(key, resource, entry, event, now);
        if applied.admitted {
            request.admitted = Some(event.body());
        }
        request.is_changed |= applied.changed;
        Ok((applied.decision, applied.wake))
    }

    fn is_changed(&self) -> bool {
        self.requests.iter().any(|request| request.is_changed)
    }
}

impl Request {
    fn is_leased(&self, now: Timestamp) -> bool {
        let Ok(Some(Entry { phase: Phase::Running(lease) | Phase::Replying(lease), .. })) = &self.entry
        else {
            return false;
        };
        now < lease.until
    }
}
