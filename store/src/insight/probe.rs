//! Looks at a database for `stackhand doctor`. Unlike a [`Store`](crate::Store), it creates and migrates nothing.

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};
use stackhand_protocol::Timestamp;

use crate::listing::Source;
use crate::settings::Target;
use crate::sql::READ_HISTORY;
pub use crate::sql::Schema;
use crate::{Keyring, Result, Settings, key_file, ledger, operations};

/// The row that arrived last. Open rows and those at rest have different indexes.
fn newest(source: Source) -> AssertSqlSafe<String> {
    let last = "ORDER BY created_at DESC LIMIT 1";
    let half = |half| format!("SELECT * FROM (SELECT id, state, created_at FROM {half} {last}) AS half");
    AssertSqlSafe(format!("{} {last}", source.halves().map(half).join(" UNION ALL ")))
}

#[derive(Debug, Clone, Copy)]
pub struct Probe {
    pub schema: Schema,
    /// Whether the keys fail to open the newest requests.
    pub lacks_key: bool,
    /// Whether PostgreSQL lets this user write and create tables.
    pub is_writable: bool,
    /// The database's clock, where it has its own.
    pub now: Option<Timestamp>,
}

/// Reads the schema's version and tries the keys, in SQL that both databases speak.
macro_rules! inspect {
    ($connection:ident, $probe:ident, $keyring:expr) => {{
        let (version, readable_from) = sqlx::query_as(READ_HISTORY).fetch_one(&mut $connection).await?;
        $probe.schema = Schema::of(version, readable_from);
        if $probe.schema == Schema::Usable {
            let operation = newest(Source::Operations);
            let operation = sqlx::query_as(operation).fetch_optional(&mut $connection).await?;
            let entry = newest(Source::Direct);
            let entry = sqlx::query_as(entry).fetch_optional(&mut $connection).await?;
            $probe.lacks_key = lacks_key($keyring, operation, entry);
        }
    }};
}

pub async fn probe(settings: &Settings) -> Result<Probe> {
    let mut probe = Probe { schema: Schema::Absent, lacks_key: false, is_writable: true, now: None };
    let target = settings.target()?;
    match &target {
        Target::Sqlite(path) if !path.exists() => {}
        Target::Sqlite(path) => {
            let generated = if path.with_added_extension("keys").exists() {
                key_file::load_or_make(&target)?
            } else {
                None
            };
            let keys = settings.encryption_keys.iter().chain(generated.as_ref().map(|keys| &keys.encryption));
            let keyring = Keyring::new(keys).ok();
            let options = SqliteConnectOptions::new().filename(path).pragma("query_only", "ON");
            let mut connection = options.disable_statement_logging().connect().await?;
            let sql = "SELECT COUNT(*) > 0 FROM sqlite_schema WHERE name = 'migrations'";
            if sqlx::query_scalar(sql).fetch_one(&mut connection).await? {
                inspect!(connection, probe, keyring);
            }
            connection.close().await?;
        }
        Target::Postgres(options) => {
            let mut connection = options.clone().disable_statement_logging().connect().await?;
            let sql = "SELECT to_regclass('migrations') IS NOT NULL, \
                       current_setting('transaction_read_only') = 'off' \
                       AND COALESCE(has_schema_privilege(current_schema(), 'CREATE'), FALSE), \
                       CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";
            let (has_schema, is_writable, now) = sqlx::query_as(sql).fetch_one(&mut connection).await?;
            (probe.is_writable, probe.now) = (is_writable, Some(Timestamp::from_millis(now)));
            if has_schema {
                inspect!(connection, probe, Keyring::new(&settings.encryption_keys).ok());
            }
            connection.close().await?;
        }
    }
    Ok(probe)
}

type Sealed = Option<(String, Vec<u8>)>;

fn lacks_key(keyring: Option<Keyring>, operation: Sealed, entry: Sealed) -> bool {
    let Some(keyring) = keyring else { return operation.is_some() || entry.is_some() };
    operation.is_some_and(|(id, state)| operations::open_operation(&keyring, &id, &state).is_err())
        || entry.is_some_and(|(id, state)| ledger::open_entry(&keyring, &id, &state).is_err())
}
