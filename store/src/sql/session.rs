//! One connection, for a statement or a few. It holds no transaction between them.

use sqlx::pool::PoolConnection;
use sqlx::{AssertSqlSafe, Sqlite};

use super::server::Loan;
use super::{Db, Param, Row, value};
use crate::Result;

pub(crate) struct Session<'a> {
    pub(super) db: &'a Db,
    pub(super) connection: Connection,
}

pub(super) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(Loan),
}

impl Session<'_> {
    pub(crate) async fn fetch(&mut self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        let result = match &mut self.connection {
            Connection::Sqlite(connection) => {
                let query = value::bind_sqlite(sqlx::query(AssertSqlSafe(sql)), params);
                let rows = query.fetch_all(&mut **connection).await;
                rows.map(|rows| rows.into_iter().map(Row::Sqlite).collect()).map_err(Into::into)
            }
            Connection::Postgres(loan) => loan.fetch(sql, params).await,
        };
        self.observe(result)
    }

    /// Every statement's result must pass through here, so that the store's health follows it.
    pub(super) fn observe<T>(&mut self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result {
            self.db.health.note_failure(error);
            // On a full disk SQLite rolls back by itself, and sqlx would think the transaction open for ever.
            if let Connection::Sqlite(connection) = &mut self.connection
                && error.is_transient()
            {
                connection.close_on_drop();
            }
        }
        result
    }
}
