//! One connection, for a statement or a few. It holds no transaction between them.

use std::time::Instant;

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Postgres, Sqlite};

use super::{Db, Param, Row, STATEMENT_TIMEOUT, value};
use crate::batch::COMMITS_AT_ONCE;
use crate::{Error, Result, lock};

pub(crate) struct Session<'a> {
    pub(super) db: &'a Db,
    pub(super) connection: Connection,
}

pub(super) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
    Abandoned,
}

impl Session<'_> {
    /// Keeps the connection for the next commit. Some always go back, for whoever waits at the pool.
    pub(crate) fn set_aside(self) {
        let mut spares = lock(&self.db.spares);
        if let Connection::Postgres(connection) = self.connection
            && spares.len() < COMMITS_AT_ONCE
        {
            spares.push((connection, Instant::now()));
        }
    }

    pub(crate) async fn fetch(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        let sql = AssertSqlSafe(sql);
        match &mut self.connection {
            Connection::Sqlite(connection) => {
                let rows = value::bind_sqlite(sqlx::query(sql), params).fetch_all(&mut **connection).await?;
                return Ok(rows.into_iter().map(Row::Sqlite).collect());
            }
            Connection::Postgres(connection) => {
                let rows = value::bind_postgres(sqlx::query(sql), params).fetch_all(&mut **connection);
                if let Ok(rows) = tokio::time::timeout(STATEMENT_TIMEOUT, rows).await {
                    return Ok(rows?.into_iter().map(Row::Postgres).collect());
                }
            }
            Connection::Abandoned => {}
        }
        // Back in the pool, a connection that does not answer would hold its place for ever.
        if let Connection::Postgres(silent) = std::mem::replace(&mut self.connection, Connection::Abandoned) {
            drop(silent.detach());
        }
        Err(Error::Unavailable(format!("no answer within {STATEMENT_TIMEOUT:?}")))
    }
}
