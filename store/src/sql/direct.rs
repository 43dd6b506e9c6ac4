//! SQL without parameters on a bare connection, for what comes before the store is in use.

use sqlx::{AssertSqlSafe, PgConnection, SqliteConnection};

use super::{POSTGRES_NOW, Row, SQLITE_NOW};
use crate::{Error, Result};

pub(crate) enum Direct<'a> {
    Sqlite(&'a mut SqliteConnection),
    Postgres(&'a mut PgConnection),
}

impl Direct<'_> {
    /// Runs one statement or several, with no time limit. It prepares nothing, so it works through any pooler.
    pub(crate) async fn run(&mut self, sql: &str) -> Result<Vec<Row>> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        Ok(match self {
            Self::Sqlite(connection) => {
                sql.fetch_all(&mut **connection).await?.into_iter().map(Row::Sqlite).collect()
            }
            Self::Postgres(connection) => {
                sql.fetch_all(&mut **connection).await?.into_iter().map(Row::Postgres).collect()
            }
        })
    }

    /// An expression for the database's clock, in milliseconds.
    pub(crate) fn now(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => SQLITE_NOW,
            Self::Postgres(_) => POSTGRES_NOW,
        }
    }
}

/// The row of a statement that always gives one.
pub(crate) fn first(rows: &[Row]) -> Result<&Row> {
    rows.first().ok_or_else(|| Error::Unavailable("a statement gave no row".into()))
}
