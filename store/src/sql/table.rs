//! Reads and writes of versioned records, many at a time.

use std::collections::{HashMap, HashSet};

use sqlx::{AssertSqlSafe, SqlitePool};
use stackhand_protocol::Timestamp;

use super::{Db, Param, Pool, value};
use crate::Result;

/// A table whose rows start with `id`, `version` and `state`.
pub(crate) struct Table {
    pub(crate) name: &'static str,
    /// The columns after those three.
    pub(crate) columns: &'static [Column],
}

pub(crate) enum Column {
    Plain(&'static str),
    /// Writing NULL keeps what is there, so that a large value is sent once.
    Sticky(&'static str),
}

/// A row to write.
pub(crate) struct Write {
    pub(crate) id: String,
    /// One more than the version that was read, which is 0 for a new row.
    pub(crate) version: i64,
    pub(crate) state: Vec<u8>,
    pub(crate) columns: Vec<Param>,
}

/// Rows as they stood at one moment.
pub(crate) struct Snapshot {
    pub(crate) now: Timestamp,
    /// For each table that was asked for, the version and state by id.
    pub(crate) tables: Vec<HashMap<String, (i64, Vec<u8>)>>,
}

impl Write {
    fn into_params(self) -> impl Iterator<Item = Param> {
        [self.id.into(), self.version.into(), self.state.into()].into_iter().chain(self.columns)
    }
}

impl Table {
    fn names(&self) -> String {
        let rest = self.columns.iter().map(|(Column::Plain(name) | Column::Sticky(name))| *name);
        ["id", "version", "state"].into_iter().chain(rest).collect::<Vec<_>>().join(", ")
    }

    fn width(&self) -> usize {
        3 + self.columns.len()
    }

    /// `rows` is a VALUES or a SELECT.
    fn upsert(&self, rows: &str) -> String {
        let updates: String = (self.columns.iter())
            .map(|column| match column {
                Column::Plain(name) => format!(", {name} = excluded.{name}"),
                Column::Sticky(name) => format!(", {name} = COALESCE(excluded.{name}, stored.{name})"),
            })
            .collect();
        format!(
            "INSERT INTO {} AS stored ({}) {rows} \
             ON CONFLICT (id) DO UPDATE SET version = excluded.version, state = excluded.state{updates}",
            self.name,
            self.names()
        )
    }
}

const UNCHANGED: &str = "WHERE stored.version = excluded.version - 1";

impl Db {
    pub(crate) async fn load(&self, wanted: &[(&Table, Vec<String>)]) -> Result<Snapshot> {
        let mut sql = format!("SELECT CAST(-1 AS BIGINT), '', {}, NULL", self.now());
        for (index, (table, _)) in wanted.iter().enumerate() {
            let (name, among) = (table.name, self.among("id", index + 1));
            sql += &format!(" UNION ALL SELECT {index}, id, version, state FROM {name} WHERE {among}");
        }
        let rows = self.fetch(&sql, wanted.iter().map(|(_, ids)| ids.clone().into()).collect()).await?;
        let mut snapshot =
            Snapshot { now: Timestamp::from_millis(0), tables: vec![HashMap::new(); wanted.len()] };
        for row in rows {
            match usize::try_from(row.get::<i64>(0)?) {
                Ok(table) => drop(snapshot.tables[table].insert(row.get(1)?, (row.get(2)?, row.get(3)?))),
                Err(_) => snapshot.now = Timestamp::from_millis(row.get(2)?),
            }
        }
        Ok(snapshot)
    }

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

    /// Writes each row that is still at the version that was read, and returns the ids of those.
    pub(crate) async fn save(&self, table: &Table, rows: Vec<Write>) -> Result<HashSet<String>> {
        self.save_with(table, rows, table, Vec::new()).await
    }

    /// Like [`save`](Self::save). In the same commit, each of `dependants` is written if the row
    /// whose id it is paired with is.
    pub(crate) async fn save_with(
        &self,
        table: &Table,
        mut rows: Vec<Write>,
        dependant_table: &Table,
        dependants: Vec<(String, Write)>,
    ) -> Result<HashSet<String>> {
        if rows.is_empty() {
            return Ok(HashSet::new());
        }
        if let Pool::Sqlite(pool) = self.ready().await? {
            return save_row_by_row(pool, table, rows, dependant_table, dependants).await;
        }
        // One order for everyone, so that two batches cannot deadlock.
        rows.sort_by(|a, b| a.id.cmp(&b.id));
        let mut params = transpose(rows.into_iter().map(Write::into_params), table.width());
        let source = format!("SELECT * FROM unnest({})", placeholders(1, table.width()));
        let mut sql = format!("WITH won AS ({} {UNCHANGED} RETURNING id)", table.upsert(&source));
        if !dependants.is_empty() {
            let (width, names) = (dependant_table.width() + 1, dependant_table.names());
            let source = format!(
                "SELECT {names} FROM unnest({}) AS given (owner, {names}) WHERE owner IN (SELECT id FROM won)",
                placeholders(params.len() + 1, width)
            );
            sql += &format!(", dependants AS ({})", dependant_table.upsert(&source));
            let rows = dependants
                .into_iter()
                .map(|(owner, row)| [owner.into()].into_iter().chain(row.into_params()));
            params.extend(transpose(rows, width));
        }
        self.fetch(&(sql + " SELECT id FROM won"), params).await?.iter().map(|row| row.get(0)).collect()
    }
}

async fn save_row_by_row(
    pool: &SqlitePool,
    table: &Table,
    rows: Vec<Write>,
    dependant_table: &Table,
    dependants: Vec<(String, Write)>,
) -> Result<HashSet<String>> {
    let upsert = |table: &Table| table.upsert(&format!("VALUES ({})", placeholders(1, table.width())));
    let query = |sql: &str, row: Write| {
        value::bind_sqlite(sqlx::query(AssertSqlSafe(sql)), row.into_params().collect())
    };
    let (guarded, dependant) = (format!("{} {UNCHANGED}", upsert(table)), upsert(dependant_table));
    let mut won = HashSet::new();
    let mut transaction = pool.begin_with("BEGIN IMMEDIATE").await?;
    for row in rows {
        let id = row.id.clone();
        if query(&guarded, row).execute(&mut *transaction).await?.rows_affected() > 0 {
            won.insert(id);
        }
    }
    for (owner, row) in dependants {
        if won.contains(&owner) {
            query(&dependant, row).execute(&mut *transaction).await?;
        }
    }
    transaction.commit().await?;
    Ok(won)
}

fn placeholders(first: usize, count: usize) -> String {
    (first..first + count).map(|number| format!("${number}")).collect::<Vec<_>>().join(", ")
}

fn transpose(rows: impl Iterator<Item = impl Iterator<Item = Param>>, width: usize) -> Vec<Param> {
    let mut columns = vec![Vec::new(); width];
    for row in rows {
        columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
    }
    columns.into_iter().map(Param::Column).collect()
}
