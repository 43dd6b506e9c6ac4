//! The ledger in the database, shared by the whole fleet.

use std::sync::Arc;

use bytes::Bytes;
use stackhand_protocol::Timestamp;

use super::committer::Committer;
use super::rows::resource_id;
use super::rows::{self, REQUESTS, RESOURCES};
use super::{Decision, Due, Entry, Event, Key, Outputs, Wanted};
use crate::batch::Batcher;
use crate::reader::Reader;
use crate::sql::Param;
use crate::{Core, Result};

pub(super) struct Durable {
    core: Arc<Core>,
    batcher: Batcher<Committer>,
    entries: Batcher<Reader>,
    bodies: Batcher<Reader>,
}

impl Durable {
    pub(super) fn new(core: Arc<Core>) -> Self {
        let reader =
            |column, bytes| Batcher::spawn(Reader { core: core.clone(), table: &REQUESTS, column, bytes });
        let (entries, bodies) = (reader("state", 16 << 10), reader("request", 256 << 10));
        Self { batcher: Batcher::spawn(Committer::new(core.clone())), entries, bodies, core }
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
        let sealed = self.entries.apply(id.clone()).await?;
        sealed.map(|sealed| rows::open_entry(&self.core.keyring, &id, &sealed)).transpose()
    }

    pub(super) async fn body(&self, key: Key) -> Result<Option<Bytes>> {
        let id = key.to_string();
        let sealed = self.bodies.apply(id.clone()).await?;
        sealed.map(|sealed| rows::open_body(&self.core.keyring, &id, &sealed)).transpose()
    }

    pub(super) async fn outputs(&self, resource: u128) -> Result<Option<Outputs>> {
        let id = resource_id(resource);
        let Some(sealed) = self.core.db.blob(&RESOURCES, "state", &id).await? else { return Ok(None) };
        Ok(rows::open_resource(&self.core.keyring, &id, &sealed)?.outputs)
    }

    pub(super) async fn nearest_deadline(&self) -> Result<Option<Timestamp>> {
        let sql = "SELECT MIN(deadline_at) FROM ledger_requests WHERE run_at IS NOT NULL";
        self.core.db.fetch(sql, Vec::new()).await?.first().map_or(Ok(None), |row| row.time(0))
    }
}
