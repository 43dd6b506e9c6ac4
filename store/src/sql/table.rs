//! Versioned records, and reading them many at a time.

use std::collections::HashMap;

use stackhand_protocol::{Clock, Timestamp};

use super::{Db, Session};
use crate::{Result, lock};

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
    /// For each table that was asked for, the version and state by id.
    pub(crate) tables: Vec<HashMap<String, (i64, Vec<u8>)>>,
}

impl Session<'_> {
    pub(crate) async fn load(&mut self, wanted: Vec<(&Table, Vec<String>)>) -> Result<Snapshot> {
        let mut sql = format!("SELECT CAST(-1 AS BIGINT), '', {}, NULL", self.db.now());
        for (index, (table, _)) in wanted.iter().enumerate() {
            let (name, among) = (table.name, self.db.among("id", index + 1));
            sql += &format!(" UNION ALL SELECT {index}, id, version, state FROM {name} WHERE {among}");
        }
        let mut snapshot =
            Snapshot { now: Timestamp::from_millis(0), tables: vec![HashMap::new(); wanted.len()] };
        let params = wanted.into_iter().map(|(_, ids)| ids.into()).collect();
        let (asked, rows, answered) =
            (Clock::System.now(), self.fetch(&sql, params).await?, Clock::System.now());
        for row in rows {
            match usize::try_from(row.get::<i64>(0)?) {
                Ok(table) => drop(snapshot.tables[table].insert(row.get(1)?, (row.get(2)?, row.get(3)?))),
                Err(_) => snapshot.now = Timestamp::from_millis(row.get(2)?),
            }
        }
        lock(&self.db.clock).note(snapshot.now, asked, answered);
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
