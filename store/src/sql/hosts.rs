//! Finds the PostgreSQL host that takes writes.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, PgConnection};
use tokio::time::{sleep, timeout};

use super::{Direct, first};
use crate::{Error, Result};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For this long a host waits for those before it, so that all processes choose alike if two take writes.
const HEAD_START: Duration = Duration::from_millis(500);

/// sqlx asks for these settings as it connects. They count as the client's only if no pooler came
/// between, since a pooler opens its own connections and applies them with SET.
const IS_POOLED: &str = "SELECT COUNT(*) > 0 FROM pg_settings \
    WHERE name IN ('DateStyle', 'TimeZone', 'application_name') AND source <> 'client'";

pub(crate) struct Primary {
    pub(super) options: PgConnectOptions,
    pub(crate) connection: PgConnection,
    /// Whether a pooler such as PgBouncer stands between. Its mode cannot be told for certain.
    pub(crate) is_pooled: bool,
}

impl Primary {
    /// Tries all hosts at once, so that a silent one delays no other.
    pub(crate) async fn find(hosts: &[PgConnectOptions]) -> Result<Self> {
        let attempts = hosts.iter().enumerate().map(async |(index, host)| (index, Self::at(host).await));
        let mut attempts: FuturesUnordered<_> = attempts.collect();
        let mut outcomes: Vec<Option<Result<Self>>> = hosts.iter().map(|_| None).collect();
        let (mut head_start, mut is_patient) = (pin!(sleep(HEAD_START)), true);
        while !attempts.is_empty() {
            tokio::select! {
                Some((index, outcome)) = attempts.next() => outcomes[index] = Some(outcome),
                () = &mut head_start, if is_patient => is_patient = false,
            }
            let best = outcomes.iter_mut().find(|outcome| outcome.as_ref().map_or(is_patient, Result::is_ok));
            if let Some(found) = best.and_then(Option::take) {
                return found;
            }
        }
        Err(combine(outcomes.into_iter().flatten().filter_map(Result::err).collect()))
    }

    async fn at(options: &PgConnectOptions) -> Result<Self> {
        let attempt = async {
            let mut connection = connect(options).await?;
            let is_pooled = first(&Direct::Postgres(&mut connection).run(IS_POOLED).await?)?.get(0)?;
            Ok(Self { options: options.clone(), connection, is_pooled })
        };
        within(CONNECT_TIMEOUT, attempt).await.map_err(|error| error.at(&address(options)))
    }

    pub(crate) fn address(&self) -> String {
        address(&self.options)
    }
}

pub(super) fn address(host: &PgConnectOptions) -> String {
    match host.get_socket() {
        Some(folder) => format!("{}:{}", folder.display(), host.get_port()),
        None => format!("{}:{}", host.get_host(), host.get_port()),
    }
}

/// Refuses a standby, where reads would seem to work while they grow stale.
pub(super) async fn connect(host: &PgConnectOptions) -> Result<PgConnection> {
    let mut connection = host.connect().await?;
    let rows = Direct::Postgres(&mut connection).run("SHOW transaction_read_only").await?;
    require_writable(&first(&rows)?.get::<String>(0)?)?;
    Ok(connection)
}

pub(super) fn require_writable(transaction_read_only: &str) -> Result<()> {
    match transaction_read_only {
        "off" => Ok(()),
        _ => Err(Error::Unwritable(
            "it is read-only or a standby, so there is no connection that can write".into(),
        )),
    }
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| Err(Error::Unavailable(format!("no answer within {limit:?}")));
    timeout(limit, work).await.unwrap_or_else(silent)
}

/// One error with every host's reason. It is permanent only if each host's is.
fn combine(errors: Vec<Error>) -> Error {
    let reasons = errors.iter().map(Error::reason).collect::<Vec<_>>().join("; ");
    if errors.iter().any(|error| matches!(error, Error::Unavailable(_))) {
        Error::Unavailable(reasons)
    } else if errors.iter().any(Error::is_transient) {
        Error::Unwritable(reasons)
    } else {
        Error::Misconfigured(reasons)
    }
}
