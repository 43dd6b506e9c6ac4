//! Brings the schema up to date, under a lock, so that replicas may start together.

use sqlx::AssertSqlSafe;

use super::Pool;
use crate::{Error, Result};

struct Migration {
    sqlite: &'static str,
    postgres: &'static str,
    /// The oldest schema version whose code still works after this. It lets a fleet roll back.
    readable_from: i64,
}

macro_rules! migration {
    ($file:literal, readable_from = $version:literal) => {
        Migration {
            sqlite: include_str!(concat!("../../migrations/sqlite/", $file)),
            postgres: include_str!(concat!("../../migrations/postgres/", $file)),
            readable_from: $version,
        }
    };
}

/// Versions count from 1. A released migration is never edited.
const MIGRATIONS: &[Migration] = &[
    migration!("0001_requests.sql", readable_from = 1),
    migration!("0002_stacks.sql", readable_from = 1),
    migration!("0003_console.sql", readable_from = 1),
    migration!("0004_lean_indexes.sql", readable_from = 1),
    migration!("0006_open_requests.sql", readable_from = 5),
];
const SCHEMA_VERSION: i64 = MIGRATIONS.len() as i64;

const CREATE_HISTORY: &str =
    "CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, readable_from BIGINT NOT NULL)";
/// Gives the two arguments of [`Schema::of`].
pub(crate) const READ_HISTORY: &str =
    "SELECT COALESCE(MAX(version), 0), COALESCE(MAX(readable_from), 0) FROM migrations";

/// The timeout frees the lock if its holder is paused. The lock's number spells "stackhan".
const POSTGRES_LOCK: &str = "SET LOCAL idle_in_transaction_session_timeout = '30s'; \
                             SET LOCAL client_min_messages = warning; \
                             SELECT pg_advisory_xact_lock(8319381517278601582)";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Schema {
    /// The first start makes it.
    Absent,
    /// The next start migrates it.
    Older,
    Usable,
    TooNew,
}

impl Schema {
    pub(crate) fn of(version: i64, readable_from: i64) -> Self {
        match version {
            _ if readable_from > SCHEMA_VERSION => Self::TooNew,
            ..SCHEMA_VERSION => Self::Older,
            _ => Self::Usable,
        }
    }
}

pub(super) async fn run(pool: &Pool) -> Result<()> {
    macro_rules! migrate {
        ($transaction:expr, $dialect:ident) => {{
            sqlx::raw_sql(CREATE_HISTORY).execute(&mut *$transaction).await?;
            let (version, readable_from) = sqlx::query_as(READ_HISTORY).fetch_one(&mut *$transaction).await?;
            let script = script(version, readable_from, |migration| migration.$dialect)?;
            if !script.is_empty() {
                sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut *$transaction).await?;
            }
            Ok($transaction.commit().await?)
        }};
    }
    match pool {
        Pool::Sqlite(pool) => {
            let mut transaction = begin_sqlite(pool).await?;
            migrate!(transaction, sqlite)
        }
        Pool::Postgres { queries: pool, .. } => {
            let mut transaction = pool.begin().await?;
            sqlx::raw_sql(POSTGRES_LOCK).execute(&mut *transaction).await?;
            migrate!(transaction, postgres)
        }
    }
}

/// Two processes that switch a new file to its write-ahead log can get "busy" without any wait.
async fn begin_sqlite(pool: &sqlx::SqlitePool) -> sqlx::Result<sqlx::SqliteTransaction<'static>> {
    const BUSY: &str = "5";
    for _ in 0..20 {
        match pool.begin_with("BEGIN IMMEDIATE").await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(BUSY) => {}
            other => return other,
        }
        tokio::time::sleep(std::time::Duration::from_millis(fastrand::u64(10..100))).await;
    }
    pool.begin_with("BEGIN IMMEDIATE").await
}

/// The statements that a database at `version` still needs.
fn script(version: i64, readable_from: i64, text: fn(&Migration) -> &'static str) -> Result<String> {
    if Schema::of(version, readable_from) == Schema::TooNew {
        return Err(Error::Misconfigured(format!(
            "the store has schema version {version}, which this Stackhand is too old for; upgrade it"
        )));
    }
    let missing = (1_i64..).zip(MIGRATIONS).filter(|(number, _)| *number > version);
    Ok(missing
        .map(|(number, migration)| {
            format!(
                "{}\nINSERT INTO migrations VALUES ({number}, {});\n",
                text(migration),
                migration.readable_from
            )
        })
        .collect())
}
