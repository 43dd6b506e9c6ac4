//! Versioned records, and reading them many at a time.

use std::collections::HashMap;

use stackhand_protocol::Timestamp;

use super::{Db, Session};
use crate::Result;

/// A table whose rows start with `id`, `version` and `state`.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct Table {
    pub(crate) name: &'static str,
    /// The other columns that every write sets.
    pub(crate) changing: &'static [&'static str],
    /// The columns that are sent only with a new record.
    pub(crate) fixed: &'static [&'static str],
}

/// Rows as they stood at one moment.
pub(crate) struct Snapshot {
    pub(crate) now: Timestamp,
    /// The version and state by id.
    pub(crate) rows: HashMap<String, (i64, Vec<u8>)>,
}

impl Session<'_> {
    pub(crate) async fn load(&mut self, table: &Table, ids: Vec<String>) -> Result<Snapshot> {
        let (now, name, among) = (self.db.now(), table.name, self.db.among("id", 1));
        let sql =
            format!("SELECT NULL, {now}, NULL UNION ALL SELECT id, version, state FROM {name} WHERE {among}");
        let mut snapshot = Snapshot { now: Timestamp::from_millis(0), rows: HashMap::new() };
        for row in self.fetch(&sql, vec![ids.into()]).await? {
            match row.get(0)? {
                Some(id) => drop(snapshot.rows.insert(id, (row.get(1)?, row.get(2)?))),
                None => snapshot.now = Timestamp::from_millis(row.get(1)?),
            }
        }
        Ok(snapshot)
    }
}

impl Db {
    pub(crate) async fn blob(&self, table: &Table, column: &str, id: &str) -> Result<Option<Vec<u8>>> {
        let rows = self
            .fetch(&format!("SELECT {column} FROM {} WHERE id = $1", table.name), vec![id.into()])
            .await?;
        rows.first().map_or(Ok(None), |row| row.get(0))
    }

    /// Moves on the times at which a row is due. A row that this process cannot decrypt would
    /// otherwise head every list of due ones.
    pub(crate) async fn postpone(&self, table: &Table, times: &[&str], id: &str) -> Result<()> {
        let later = format!("{} + 2000", self.now());
        let moves: Vec<_> = (times.iter())
            .map(|column| format!("{column} = CASE WHEN {column} < {later} THEN {later} ELSE {column} END"))
            .collect();
        let sql = format!("UPDATE {} SET {} WHERE id = $1", table.name, moves.join(", "));
        self.execute(&sql, vec![id.into()]).await.map(drop)
    }
}
