//! One way to talk to SQLite and PostgreSQL. Statements use `$1` and are otherwise plain SQL.

mod listen;
mod migrate;
mod table;
mod value;

use std::time::Duration;

use sqlx::postgres::PgPoolOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Database, PgConnection, PgPool, SqlitePool};
use tokio::sync::OnceCell;

pub(crate) use table::{Column, Table, Write};
pub(crate) use value::{Param, Row};

use crate::settings::Target;
use crate::{Error, Result};

/// A statement that takes longer has met a dead connection or a database in trouble.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);
const POSTGRES_CONNECTIONS: u32 = 8;

pub(crate) struct Db {
    pool: Pool,
    migrated: OnceCell<()>,
}

enum Pool {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Unavailable(match error {
            sqlx::Error::PoolTimedOut => {
                "no connection that can write was made in time; check store.url".to_owned()
            }
            other => other.to_string(),
        })
    }
}

impl Db {
    pub(crate) fn new(target: Target) -> Self {
        let pool = match target {
            Target::Sqlite(path) => {
                let options = SqliteConnectOptions::new()
                    .filename(path)
                    .create_if_missing(true)
                    .journal_mode(SqliteJournalMode::Wal)
                    .disable_statement_logging();
                // SQLite has one writer, and a queue in the pool is fairer than its busy loop.
                let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
                Pool::Sqlite(pool.connect_lazy_with(options))
            }
            Target::Postgres(options) => {
                let pool = PgPoolOptions::new()
                    .max_connections(POSTGRES_CONNECTIONS)
                    .acquire_timeout(Duration::from_secs(5))
                    .acquire_slow_threshold(Duration::MAX)
                    .test_before_acquire(false)
                    .before_acquire(|connection, meta| {
                        Box::pin(async move {
                            Ok(meta.idle_for < Duration::from_secs(1) || connection.ping().await.is_ok())
                        })
                    })
                    .after_connect(|connection, _| Box::pin(prepare(connection)));
                Pool::Postgres(pool.connect_lazy_with(options.disable_statement_logging()))
            }
        };
        Self { pool, migrated: OnceCell::new() }
    }

    /// An expression for the database's clock, in milliseconds.
    pub(crate) fn now(&self) -> &'static str {
        match self.pool {
            Pool::Sqlite(_) => "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
            Pool::Postgres(_) => "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS BIGINT)",
        }
    }

    /// A condition: `column` is among the texts in parameter `number`.
    pub(crate) fn among(&self, column: &str, number: usize) -> String {
        match self.pool {
            Pool::Sqlite(_) => format!("{column} IN (SELECT value FROM json_each(${number}))"),
            Pool::Postgres(_) => format!("{column} = ANY(${number})"),
        }
    }

    /// `sql` is made of our own constants; whatever comes from outside goes in `params`.
    pub(crate) async fn fetch(&self, sql: &str, params: Vec<Param>) -> Result<Vec<Row>> {
        let sql = AssertSqlSafe(sql);
        Ok(match self.ready().await? {
            Pool::Sqlite(pool) => {
                let rows = value::bind_sqlite(sqlx::query(sql), params).fetch_all(pool).await?;
                rows.into_iter().map(Row::Sqlite).collect()
            }
            Pool::Postgres(pool) => {
                let query = value::bind_postgres(sqlx::query(sql), params);
                let mut connection = pool.acquire().await?;
                let rows = tokio::time::timeout(STATEMENT_TIMEOUT, query.fetch_all(&mut *connection)).await;
                rows.map_err(|_| abandon(connection))??.into_iter().map(Row::Postgres).collect()
            }
        })
    }

    /// Runs an INSERT, UPDATE or DELETE, and returns how many rows it changed.
    pub(crate) async fn execute(&self, sql: &str, params: Vec<Param>) -> Result<u64> {
        Ok(self.fetch(&format!("{sql} RETURNING 1"), params).await?.len() as u64)
    }

    pub(crate) async fn close(&self) {
        let close = async {
            match &self.pool {
                Pool::Sqlite(pool) => pool.close().await,
                Pool::Postgres(pool) => pool.close().await,
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(1), close).await;
    }

    async fn ready(&self) -> Result<&Pool> {
        self.migrated.get_or_try_init(|| Box::pin(migrate::run(&self.pool))).await?;
        Ok(&self.pool)
    }
}

async fn prepare(connection: &mut PgConnection) -> sqlx::Result<()> {
    // Every statement has an index. A plan that is cached while a table is still small would
    // otherwise scan it for as long as the connection lives.
    sqlx::raw_sql("SET enable_seqscan = off; SET jit = off").execute(&mut *connection).await?;
    // On a standby, health checks would pass while nothing can be done.
    match sqlx::query_scalar::<_, String>("SHOW transaction_read_only").fetch_one(connection).await?.as_str()
    {
        "off" => Ok(()),
        _ => Err(sqlx::Error::Configuration("the database is read-only".into())),
    }
}

/// Back in the pool, a connection that does not answer would hold its place for ever.
fn abandon<DB: Database>(connection: sqlx::pool::PoolConnection<DB>) -> Error {
    drop(connection.detach());
    Error::Unavailable(format!("no answer within {STATEMENT_TIMEOUT:?}"))
}
