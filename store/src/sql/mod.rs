//! One way to talk to SQLite and PostgreSQL. Statements use `$1` and are otherwise plain SQL.

mod dialect;
mod listen;
mod migrate;
mod save;
mod session;
mod table;
mod value;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use sqlx::pool::PoolConnection;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions};
use sqlx::{ConnectOptions, Connection as _, PgConnection, PgPool, Postgres, SqlitePool};
use tokio::sync::OnceCell;
use tokio::time::timeout;

pub(crate) use migrate::READ_HISTORY;
pub use migrate::Schema;
pub(crate) use save::{Statement, Write, by_column};
pub(crate) use session::Session;
pub(crate) use table::Table;
pub(crate) use value::{Param, Row};

use self::session::Connection;
use crate::batch::COMMITS_AT_ONCE;
use crate::settings::Target;
use crate::{Result, lock};

/// A statement that takes longer has met a dead connection or a database in trouble.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const QUERY_CONNECTIONS: usize = 4;
/// For the ledger and for operations.
const COMMIT_CONNECTIONS: usize = 2 * COMMITS_AT_ONCE;
/// A connection that has been idle for longer is tested before it is used.
const TRUSTED_IDLE: Duration = Duration::from_secs(1);

/// Every statement has an index. A plan that is cached while a table is still small would
/// otherwise scan it for as long as the connection lives.
const QUERY_SETTINGS: &str = "SET enable_seqscan = off; SET jit = off";
/// A commit has one good plan: each row by its key, in the order given. Planning it anew would cost
/// more than running it.
const COMMIT_SETTINGS: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; \
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan";

pub(crate) struct Db {
    pool: Pool,
    migrated: OnceCell<()>,
    /// The connections of the latest commits, and since when. The pool would spend a round trip on taking
    /// each back, and hand out the coldest.
    spares: Mutex<Vec<(PoolConnection<Postgres>, Instant)>>,
    saves: save::Statements,
}

enum Pool {
    Sqlite(SqlitePool),
    /// Commits have connections of their own, so that no list holds them up.
    Postgres {
        queries: PgPool,
        commits: PgPool,
    },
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
            Target::Postgres(options) => Pool::Postgres {
                queries: postgres_pool(&options, QUERY_CONNECTIONS, QUERY_SETTINGS),
                commits: postgres_pool(&options, COMMIT_CONNECTIONS, COMMIT_SETTINGS),
            },
        };
        let (migrated, spares, saves) = Default::default();
        Self { pool, migrated, spares, saves }
    }

    /// An expression for the database's clock, in milliseconds.
    pub(crate) fn now(&self) -> &'static str {
        match self.pool {
            Pool::Sqlite(_) => "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
            Pool::Postgres { .. } => {
                "CAST(floor(extract(epoch FROM statement_timestamp()) * 1000) AS BIGINT)"
            }
        }
    }

    fn is_sqlite(&self) -> bool {
        matches!(self.pool, Pool::Sqlite(_))
    }

    /// A condition: `column` is among the texts in parameter `number`.
    pub(crate) fn among(&self, column: &str, number: usize) -> String {
        match self.pool {
            Pool::Sqlite(_) => format!("{column} IN (SELECT value FROM json_each(${number}))"),
            Pool::Postgres { .. } => format!("{column} = ANY(${number})"),
        }
    }

    /// `sql` is made of our own constants; whatever comes from outside goes in `params`.
    /// The future is boxed, since it is large and would otherwise be part of every request's.
    pub(crate) fn fetch<'a>(&'a self, sql: &'a str, params: Vec<Param>) -> BoxFuture<'a, Result<Vec<Row>>> {
        Box::pin(async move { self.session(false).await?.fetch(sql, params).await })
    }

    /// A connection on which to load and save records.
    pub(crate) fn for_commit(&self) -> BoxFuture<'_, Result<Session<'_>>> {
        Box::pin(self.session(true))
    }

    async fn session(&self, is_for_commit: bool) -> Result<Session<'_>> {
        let connection = match self.ready().await? {
            Pool::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Pool::Postgres { queries, .. } if !is_for_commit => {
                Connection::Postgres(queries.acquire().await?)
            }
            Pool::Postgres { commits, .. } => Connection::Postgres(match self.take_spare().await {
                Some(spare) => spare,
                None => commits.acquire().await?,
            }),
        };
        Ok(Session { db: self, connection })
    }

    async fn take_spare(&self) -> Option<PoolConnection<Postgres>> {
        let (mut spare, since) = lock(&self.spares).pop()?;
        if since.elapsed() < TRUSTED_IDLE
            || matches!(timeout(CONNECT_TIMEOUT, spare.ping()).await, Ok(Ok(())))
        {
            return Some(spare);
        }
        // Back in the pool, a connection that does not answer would hold its place for ever.
        drop(spare.detach());
        None
    }

    /// Runs an INSERT, UPDATE or DELETE, and returns how many rows it changed.
    pub(crate) async fn execute(&self, sql: &str, params: Vec<Param>) -> Result<u64> {
        Ok(self.fetch(&format!("{sql} RETURNING 1"), params).await?.len() as u64)
    }

    pub(crate) async fn close(&self) {
        lock(&self.spares).clear();
        let close = async {
            match &self.pool {
                Pool::Sqlite(pool) => pool.close().await,
                Pool::Postgres { queries, commits } => drop(tokio::join!(queries.close(), commits.close())),
            }
        };
        let _ = timeout(Duration::from_secs(1), close).await;
    }

    async fn ready(&self) -> Result<&Pool> {
        self.migrated.get_or_try_init(|| Box::pin(migrate::run(&self.pool))).await?;
        Ok(&self.pool)
    }
}

fn postgres_pool(options: &PgConnectOptions, size: usize, settings: &'static str) -> PgPool {
    PgPoolOptions::new()
        .max_connections(size as u32)
        .acquire_timeout(CONNECT_TIMEOUT)
        .acquire_slow_threshold(Duration::MAX)
        .test_before_acquire(false)
        .before_acquire(|connection, meta| {
            Box::pin(async move { Ok(meta.idle_for < TRUSTED_IDLE || connection.ping().await.is_ok()) })
        })
        .after_connect(move |connection, _| Box::pin(prepare(connection, settings)))
        .connect_lazy_with(options.clone().disable_statement_logging())
}

async fn prepare(connection: &mut PgConnection, settings: &'static str) -> sqlx::Result<()> {
    sqlx::raw_sql(settings).execute(&mut *connection).await?;
    // On a standby, health checks would pass while nothing can be done.
    match sqlx::query_scalar::<_, String>("SHOW transaction_read_only").fetch_one(connection).await?.as_str()
    {
        "off" => Ok(()),
        _ => Err(sqlx::Error::Configuration("the database is read-only".into())),
    }
}
