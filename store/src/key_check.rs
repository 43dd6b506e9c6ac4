//! Keeps a process with the wrong encryption keys out of the store.
//!
//! The table `key_rings` has a row for each list of keys that a process has used. A process may join if it
//! can read what was written last and what running processes write, and if they can read what it will write.

use std::collections::HashMap;
use std::time::Duration;

use crate::sql::{Direct, Row};
use crate::{Error, Result};

/// The schema version that brought `key_rings`.
const RINGS_FROM: i64 = 5;
/// A running process records its keys every four to seven seconds.
const COUNTS_AS_RUNNING: Duration = Duration::from_secs(15);
/// Processes with the same keys share a row, and need not all write it.
const FRESH: Duration = Duration::from_secs(3);
const SAMPLE: usize = 200;

/// The keys of one or more processes, by id. The first encrypts.
pub(crate) struct Ring {
    ids: Vec<String>,
    /// Milliseconds since it was last recorded.
    age: i64,
    is_running: bool,
}

/// A statement whose rows are for [`Ring::from_rows`].
pub(crate) fn read_rings(now: &str) -> String {
    format!("SELECT ids, {now} - used_at AS age, running_until - {now} AS time_left FROM key_rings")
}

impl Ring {
    pub(crate) const COLUMNS: usize = 3;

    /// Skips a row of nulls, which an outer join gives for an empty table.
    pub(crate) fn from_rows(rows: &[Row]) -> Result<Vec<Self>> {
        let mut rings = Vec::new();
        for row in rows {
            let Some(ids) = row.get::<Option<String>>(0)? else { continue };
            let ids = ids.split(',').map(str::to_owned).collect();
            rings.push(Self { ids, age: row.get(1)?, is_running: row.get::<i64>(2)? > 0 });
        }
        Ok(rings)
    }

    /// The rings of a store at schema `version`.
    pub(crate) async fn load(connection: &mut Direct<'_>, version: i64) -> Result<Vec<Self>> {
        match version {
            0 => Ok(Vec::new()),
            RINGS_FROM.. => Self::from_rows(&connection.run(&read_rings(connection.now())).await?),
            _ => Self::infer(connection, version).await,
        }
    }

    /// An older schema records no rings, so its key is the one that sealed most of its newest rows.
    /// The very newest will not do, since nothing kept a process with a wrong key from writing it.
    async fn infer(connection: &mut Direct<'_>, version: i64) -> Result<Vec<Self>> {
        let samples = [
            (1, "operations WHERE expire_at IS NULL ORDER BY created_at DESC"),
            (1, "operations WHERE expire_at IS NOT NULL"),
            (1, "ledger_requests WHERE rescue_at IS NULL ORDER BY deadline_at DESC"),
            (1, "ledger_requests WHERE rescue_at IS NOT NULL"),
            (1, "dead_letters ORDER BY created_at DESC"),
            (2, "stacks"),
            (2, "hosted"),
            (3, "workers"),
        ];
        let mut counts = HashMap::<String, usize>::new();
        for (_, rows) in samples.into_iter().filter(|(since, _)| *since <= version) {
            // A sealed value has the id of its key after its first byte.
            for row in
                connection.run(&format!("SELECT substr(state, 2, 4) FROM {rows} LIMIT {SAMPLE}")).await?
            {
                *counts.entry(hex::encode(row.get::<Vec<u8>>(0)?)).or_default() += 1;
            }
        }
        let commonest =
            counts.into_iter().filter(|(id, _)| !id.is_empty()).map(|(id, count)| (count, id)).max();
        Ok(Vec::from_iter(commonest.map(|(_, id)| Self { ids: vec![id], age: 0, is_running: false })))
    }
}

/// This process's side of the comparison.
pub(crate) struct OwnKeys {
    pub(crate) ids: Vec<String>,
    /// `store.lost_keys`
    pub(crate) lost: Vec<String>,
}

impl OwnKeys {
    pub(crate) fn judge(&self, rings: &[Ring]) -> Result<()> {
        let latest = rings.iter().map(|ring| ring.age).min();
        let counts = |ring: &&Ring| ring.is_running || Some(ring.age) == latest;
        let rings: Vec<_> =
            rings.iter().filter(counts).filter(|ring| !self.lost.contains(&ring.ids[0])).collect();
        if let Some(unknown) = rings.iter().find(|ring| !self.ids.contains(&ring.ids[0])) {
            return Err(Error::Misconfigured(format!(
                "the store is encrypted with a key that is not among store.encryption_keys; that key's id is {}",
                unknown.ids[0]
            )));
        }
        let cannot_read_ours = |ring: &&Ring| self.ids.first().is_some_and(|ours| !ring.ids.contains(ours));
        if rings.into_iter().filter(|ring| ring.is_running).any(|ring| cannot_read_ours(&ring)) {
            return Err(Error::Misconfigured(format!(
                "a process that ran on the store within {COUNTS_AS_RUNNING:?} lacks the first of \
                 store.encryption_keys; add a new key last everywhere before you move it to the front"
            )));
        }
        Ok(())
    }

    pub(crate) fn is_freshly_recorded(&self, rings: &[Ring]) -> bool {
        let is_fresh = |ring: &Ring| ring.is_running && ring.age < FRESH.as_millis() as i64;
        rings.iter().any(|ring| ring.ids == self.ids && is_fresh(ring))
    }

    /// The statement that records these keys as in use. The ids in it are hexadecimal, and our own.
    pub(crate) fn record(&self, now: &str, is_running: bool) -> String {
        let (until, keep_running) = match is_running {
            true => (format!("{now} + {}", COUNTS_AS_RUNNING.as_millis()), "excluded"),
            false => ("0".to_owned(), "key_rings"),
        };
        format!(
            "INSERT INTO key_rings (ids, used_at, running_until) VALUES ('{}', {now}, {until}) ON CONFLICT (ids) \
             DO UPDATE SET used_at = excluded.used_at, running_until = {keep_running}.running_until",
            self.ids.join(",")
        )
    }
}
