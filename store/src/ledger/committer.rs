//! Applies a batch of events to the ledger in the database.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use stackhand_protocol::Timestamp;

use super::draft::{Draft, Request};
use super::rows::resource_id;
use super::rows::{self, REQUESTS, RESOURCES};
use super::write_cache::{Drafts, Presumed, WriteCache};
use super::{Decision, Event, Key};
use crate::batch::{Commit, Results};
use crate::sql::Session;
use crate::{Core, Result, lock};
use stackhand_ledger::Resource;

pub(super) struct Committer {
    core: Arc<Core>,
    cache: Mutex<WriteCache>,
}

impl Commit for Committer {
    type Command = (Key, Event);
    type Output = (Decision, Option<Key>);

    fn bytes(&self, (_, event): &Self::Command) -> usize {
        if let Event::Admit(_, arrival) = event { arrival.body.len() } else { 0 }
    }

    fn can_wait((_, event): &Self::Command) -> bool {
        event.is_delivery()
    }

    async fn commit(&self, commands: &[Self::Command]) -> Result<Results<Self::Output>> {
        let mut session = self.core.db.for_commit().await?;
        let (mut drafts, [earliest, latest]) = self.load(&mut session, commands).await?;
        let apply = |(key, event): &Self::Command| {
            // A Delete gets its Create's id if it was sent between these two times, so both err outward.
            let now = if matches!(event, Event::Admit(..)) { earliest } else { latest };
            drafts
                .get_mut(&key.resource())
                .expect("every command's resource is loaded")
                .apply(*key, event, now)
        };
        let results: Vec<_> = commands.iter().map(apply).collect();
        let won = self.save(&mut session, &drafts).await?;
        session.set_aside();
        // What changed nothing has proved nothing, so it stands only on what was just read.
        let stands = |resource| {
            let draft: &Draft = &drafts[&resource];
            if draft.is_changed() { won.contains(&resource) } else { draft.is_fresh }
        };
        let results = commands.iter().zip(results);
        let results = results.map(|((key, _), result)| stands(key.resource()).then_some(result)).collect();
        lock(&self.cache).learn(drafts, &won, latest);
        Ok(results)
    }
}

impl Committer {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self { core, cache: Mutex::default() }
    }

    /// Also returns the earliest and the latest time that it can be.
    async fn load(
        &self,
        session: &mut Session<'_>,
        commands: &[(Key, Event)],
    ) -> Result<(Drafts, [Timestamp; 2])> {
        let Presumed { mut drafts, missing, is_busy } = lock(&self.cache).take(commands);
        // Requests are ordered by when they were sent, and a clock that lags would cut that short.
        let sent_at =
            |event: &Event| if let Event::Admit(_, arrival) = event { arrival.sent_at } else { None };
        if is_busy
            && missing.is_empty()
            && let Some(now) = self.core.db.estimate_time()
            && commands.iter().all(|(_, event)| sent_at(event) <= Some(now[0]))
        {
            return Ok((drafts, now));
        }
        let keyring = &self.core.keyring;
        let resource_ids: Vec<_> = missing.iter().map(|key| resource_id(key.resource())).collect();
        let request_ids: Vec<_> = missing.iter().map(Key::to_string).collect();
        let wanted = vec![(&RESOURCES, resource_ids.clone()), (&REQUESTS, request_ids.clone())];
        let snapshot = session.load(wanted).await?;
        for ((key, resource_id), id) in missing.into_iter().zip(resource_ids).zip(request_ids) {
            let draft = drafts.entry(key.resource()).or_insert_with(|| {
                let (version, resource) = match snapshot.tables[0].get(&resource_id) {
                    Some((version, sealed)) => (*version, rows::open_resource(keyring, &resource_id, sealed)),
                    None => (0, Ok(Resource::default())),
                };
                Box::new(Draft { version, resource, requests: Vec::with_capacity(1), is_fresh: true })
            });
            let entry = snapshot.tables[1].get(&id).map(|(_, sealed)| rows::open_entry(keyring, &id, sealed));
            draft.requests.push(Request::new(key, entry.transpose()));
        }
        Ok((drafts, [snapshot.now; 2]))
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
