//! The ledger in the database, shared by the whole fleet.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use stackhand_protocol::Timestamp;

use super::key::resource_id;
use super::resource::Resource;
use super::{Decision, Due, Entry, Event, Key, Outputs, Wanted, machine};
use crate::batch::{Batcher, Commit, Results};
use crate::listing::status_text;
use crate::sql::Column::{Plain, Sticky};
use crate::sql::{Param, Table, Write};
use crate::{Core, Keyring, Result};

const RESOURCES: Table = Table { name: "ledger_resources", columns: &[Plain("deadline_at")] };

const REQUESTS: Table = Table {
    name: "ledger_requests",
    columns: &[
        Sticky("request"),
        Plain("direct"),
        Plain("queue"),
        Plain("request_id"),
        Plain("stack_id"),
        Plain("stack_name"),
        Plain("resource_type"),
        Plain("status"),
        Plain("created_at"),
        Plain("deadline_at"),
        Plain("run_at"),
        Plain("send_at"),
        Plain("rescue_at"),
        Plain("finished_at"),
    ],
};

#[derive(Clone)]
pub(super) struct Durable {
    core: Arc<Core>,
    batcher: Batcher<Committer>,
}

impl Durable {
    pub(super) fn new(core: Arc<Core>) -> Self {
        Self { batcher: Batcher::spawn(Committer(core.clone())), core }
    }

    pub(super) async fn apply(&self, key: Key, event: Event) -> Result<(Decision, Option<Key>)> {
        let was_due = matches!(event, Event::Resume(_));
        let result = self.batcher.apply((key, event)).await;
        if was_due && matches!(result, Err(crate::Error::Unreadable(_))) {
            self.core.db.postpone(&REQUESTS, &["run_at", "send_at", "rescue_at"], &key.to_string()).await?;
        }
        result
    }

    pub(super) async fn due(&self, wanted: Wanted<'_>, limit: usize) -> Result<Vec<Due>> {
        let db = &self.core.db;
        let select = |column: &str, condition: &str| {
            format!(
                "SELECT * FROM (SELECT id, request_id, resource_type FROM ledger_requests \
                 WHERE {column} <= {} AND {condition} ORDER BY {column} LIMIT $1) AS {column}",
                db.now()
            )
        };
        let ours = db.among("queue", 2);
        let (sql, lists) = match wanted {
            Wanted::ToRun { queues, except_types } => {
                let condition = format!("{ours} AND NOT ({})", db.among("resource_type", 3));
                (select("run_at", &condition), vec![queues, except_types])
            }
            Wanted::ToAnswer { queues } => {
                (format!("{} UNION {}", select("rescue_at", "TRUE"), select("send_at", &ours)), vec![queues])
            }
        };
        let params =
            [limit.into()].into_iter().chain(lists.into_iter().map(|list| Param::Texts(list.to_vec())));
        let rows = db.fetch(&sql, params.collect()).await?;
        rows.iter()
            .take(limit)
            .map(|row| {
                Ok(Due {
                    key: row.get::<String>(0)?.parse()?,
                    request_id: row.get(1)?,
                    resource_type: row.get(2)?,
                })
            })
            .collect()
    }

    pub(super) async fn entry(&self, key: Key) -> Result<Option<Entry>> {
        let id = key.to_string();
        let sealed = self.core.db.blob(&REQUESTS, "state", &id).await?;
        sealed.map(|sealed| open_entry(&self.core.keyring, &id, &sealed)).transpose()
    }

    pub(super) async fn body(&self, key: Key) -> Result<Option<Bytes>> {
        let id = key.to_string();
        let sealed = self.core.db.blob(&REQUESTS, "request", &id).await?;
        sealed.map(|sealed| Ok(self.core.keyring.open(&body_place(&id), &sealed)?.into())).transpose()
    }

    pub(super) async fn outputs(&self, resource: u128) -> Result<Option<Outputs>> {
        let id = resource_id(resource);
        let Some(sealed) = self.core.db.blob(&RESOURCES, "state", &id).await? else { return Ok(None) };
        Ok(self.core.keyring.open_json::<Resource>(&state_place(&id), &sealed)?.outputs)
    }

    pub(super) async fn nearest_deadline(&self) -> Result<Option<Timestamp>> {
        // The `+ 0` keeps the planner from walking the index of all deadlines.
        let sql = "SELECT MIN(deadline_at + 0) FROM ledger_requests WHERE run_at IS NOT NULL";
        self.core.db.fetch(sql, Vec::new()).await?.first().map_or(Ok(None), |row| row.time(0))
    }
}

pub(crate) fn open_entry(keyring: &Keyring, id: &str, sealed: &[u8]) -> Result<Entry> {
    keyring.open_json(&state_place(id), sealed)
}

fn state_place(id: &str) -> String {
    format!("ledger/{id}")
}

fn body_place(id: &str) -> String {
    format!("ledger/{id}/request")
}

struct Committer(Arc<Core>);

/// The records that a batch touches, as its commands change them.
#[derive(Default)]
struct Workspace {
    resources: HashMap<u128, (i64, Result<Resource>)>,
    entries: HashMap<Key, Result<Option<Entry>>>,
    bodies: HashMap<Key, Bytes>,
    changed: HashSet<Key>,
}

impl Commit for Committer {
    type Command = (Key, Event);
    type Output = (Decision, Option<Key>);

    fn bytes((_, event): &Self::Command) -> usize {
        if let Event::Admit(_, arrival) = event { arrival.body.len() } else { 0 }
    }

    async fn commit(&self, commands: &[&Self::Command]) -> Result<Results<Self::Output>> {
        let (mut workspace, now) = self.load(commands.iter().map(|(key, _)| *key).collect()).await?;
        let results: Vec<_> = commands.iter().map(|(key, event)| workspace.apply(*key, event, now)).collect();
        let lost = self.save(&workspace).await?;
        let results = commands.iter().zip(results);
        Ok(results.map(|((key, _), result)| (!lost.contains(&key.resource)).then_some(result)).collect())
    }
}

impl Committer {
    async fn load(&self, keys: HashSet<Key>) -> Result<(Workspace, Timestamp)> {
        let resource_ids = keys.iter().map(|key| resource_id(key.resource)).collect();
        let request_ids = keys.iter().map(Key::to_string).collect();
        let snapshot = self.0.db.load(&[(&RESOURCES, resource_ids), (&REQUESTS, request_ids)]).await?;
        let mut workspace = Workspace::default();
        for key in keys {
            workspace.resources.entry(key.resource).or_insert_with(|| {
                let id = resource_id(key.resource);
                match snapshot.tables[0].get(&id) {
                    Some((version, sealed)) => {
                        (*version, self.0.keyring.open_json(&state_place(&id), sealed))
                    }
                    None => (0, Ok(Resource::default())),
                }
            });
            let id = key.to_string();
            let entry =
                snapshot.tables[1].get(&id).map(|(_, sealed)| open_entry(&self.0.keyring, &id, sealed));
            workspace.entries.insert(key, entry.transpose());
        }
        Ok((workspace, snapshot.now))
    }

    /// Returns the resources that another process changed first.
    async fn save(&self, workspace: &Workspace) -> Result<HashSet<u128>> {
        let keyring = &self.0.keyring;
        let (mut resources, mut requests) = (HashMap::new(), Vec::new());
        let mut answered = Vec::new();
        for key in &workspace.changed {
            let ((version, Ok(resource)), Ok(Some(entry))) =
                (&workspace.resources[&key.resource], &workspace.entries[key])
            else {
                continue;
            };
            let (owner, version) = (resource_id(key.resource), version + 1);
            resources.entry(key.resource).or_insert_with(|| Write {
                state: keyring.seal_json(&state_place(&owner), resource),
                id: owner.clone(),
                version,
                columns: vec![resource.idle_from().into()],
            });
            requests.push((owner, request_row(keyring, *key, version, entry, workspace.bodies.get(key))));
            if entry.reply.is_some() && entry.is_direct() {
                answered.push(&entry.subject.request_id);
            }
        }
        let (written, resources): (Vec<_>, _) = resources.into_iter().unzip();
        let won = self.0.db.save_with(&RESOURCES, resources, &REQUESTS, requests).await?;
        answered.into_iter().for_each(|request_id| self.0.waiters.wake(request_id));
        Ok(written.into_iter().filter(|resource| !won.contains(&resource_id(*resource))).collect())
    }
}

impl Workspace {
    fn apply(&mut self, key: Key, event: &Event, now: Timestamp) -> Result<(Decision, Option<Key>)> {
        let (_, resource) =
            self.resources.get_mut(&key.resource).expect("every command's resource is loaded");
        let entry = self.entries.get_mut(&key).expect("every command's entry is loaded");
        let resource = resource.as_mut().map_err(|error| error.clone())?;
        let applied =
            machine::apply(key, resource, entry.as_mut().map_err(|error| error.clone())?, event, now);
        if let (true, Event::Admit(_, arrival)) = (applied.admitted, event) {
            self.bodies.insert(key, arrival.body.clone());
        }
        if applied.changed {
            self.changed.insert(key);
        }
        Ok((applied.decision, applied.wake))
    }
}

fn request_row(keyring: &Keyring, key: Key, version: i64, entry: &Entry, body: Option<&Bytes>) -> Write {
    let (id, subject, schedule) = (key.to_string(), &entry.subject, entry.schedule());
    let columns = vec![
        body.map(|body| keyring.seal(&body_place(&id), body.to_vec())).into(),
        entry.is_direct().into(),
        entry.queue.as_str().into(),
        subject.request_id.as_str().into(),
        subject.stack_id.as_str().into(),
        subject.stack_name.clone().into(),
        subject.resource_type.as_str().into(),
        status_text(entry.reply.as_ref()).into(),
        entry.received_at.into(),
        entry.deadline.at.into(),
        schedule.run_at.into(),
        schedule.send_at.into(),
        schedule.rescue_at.into(),
        entry.recorded_at.into(),
    ];
    Write { state: keyring.seal_json(&state_place(&id), entry), id, version, columns }
}
