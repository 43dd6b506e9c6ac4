//! Keeps one PostgreSQL server in use, and finds another when that one fails or stops taking writes.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, PgConnection};
use stackhand_protocol::Backoff;
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::hosts::{CONNECT_TIMEOUT, Primary, require_writable, within};
use super::server::{PING_TIMEOUT, Server};
use super::{Direct, first};
use crate::health::Health;
use crate::{Error, Result};

const WATCH_EVERY: Duration = Duration::from_secs(2);
/// A caller waits for one whole search, so that it hears why that failed.
const PATIENCE: Duration = CONNECT_TIMEOUT.saturating_add(Duration::from_millis(500));

/// `ALTER DATABASE … SET default_transaction_read_only` reaches only new connections, so the second
/// column is what they would be told.
const WATCH: &str = "SELECT current_setting('transaction_read_only'), (\
    SELECT COALESCE(string_agg(setting, ',' ORDER BY setdatabase, setrole), '') \
    FROM pg_db_role_setting, unnest(setconfig) AS setting \
    WHERE setting LIKE 'default_transaction_read_only=%' \
    AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())) \
    AND setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user)))";

type Current = watch::Sender<Result<Arc<Server>>>;

pub(super) struct Postgres {
    hosts: Vec<PgConnectOptions>,
    health: Arc<Health>,
    current: Current,
    /// Started on first use.
    keeper: OnceLock<AbortHandle>,
}

impl Postgres {
    pub(super) fn new(hosts: Vec<PgConnectOptions>, health: Arc<Health>) -> Self {
        Self {
            hosts,
            health,
            current: watch::Sender::new(Err(Error::not_reached())),
            keeper: OnceLock::new(),
        }
    }

    /// The server in use. It waits a little for one, which hides a quick restart or switchover.
    pub(super) async fn server(&self) -> Result<Arc<Server>> {
        let is_settled = |current: &Result<Arc<Server>>| match current {
            Ok(server) => !server.is_left(),
            Err(error) => !error.is_transient(),
        };
        if !is_settled(&self.current.borrow()) {
            self.keeper.get_or_init(|| {
                tokio::spawn(keep(self.hosts.clone(), self.current.clone(), self.health.clone()))
                    .abort_handle()
            });
            let _ = timeout(PATIENCE, self.current.subscribe().wait_for(is_settled)).await;
        }
        self.current.borrow().clone()
    }

    pub(super) async fn close(&self) {
        self.keeper.get().inspect(|keeper| keeper.abort());
        if let Ok(server) = self.current.send_replace(Err(Error::stopping())) {
            server.close().await;
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.keeper.get().inspect(|keeper| keeper.abort());
    }
}

async fn keep(hosts: Vec<PgConnectOptions>, current: Current, health: Arc<Health>) {
    let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
    loop {
        let error = match Primary::find(&hosts).await {
            Ok(primary) => {
                tracing::debug!(host = primary.address(), primary.is_pooled, "connected to the store");
                let server = Arc::new(Server::new(primary.options, primary.is_pooled));
                current.send_modify(|current| *current = Ok(server.clone()));
                health.check_soon();
                backoff.reset();
                use_until_lost(&server, primary.connection).await
            }
            Err(error) => error,
        };
        health.report(&error);
        let pause = if error.is_transient() { backoff.next_delay() } else { WATCH_EVERY };
        current.send_modify(|current| *current = Err(error));
        sleep(pause).await;
    }
}

async fn use_until_lost(server: &Server, mut connection: PgConnection) -> Error {
    tokio::select! {
        Err(error) = watch_over(server, &mut connection) => server.leave(error),
        _ = server.left() => {}
    }
    // A pooler would otherwise log an unexpected end of file.
    tokio::spawn(timeout(PING_TIMEOUT, connection.close()));
    server.left().await
}

/// Runs on the server's oldest connection. Where one name leads to a new machine after a switchover,
/// that connection is still on the old one, and so speaks for every other that may be.
async fn watch_over(server: &Server, connection: &mut PgConnection) -> Result<std::convert::Infallible> {
    let mut defaults_at_first = None;
    loop {
        let rows = within(PING_TIMEOUT, Direct::Postgres(&mut *connection).run(WATCH)).await?;
        require_writable(&first(&rows)?.get::<String>(0)?)?;
        let defaults: String = first(&rows)?.get(1)?;
        if *defaults_at_first.get_or_insert_with(|| defaults.clone()) != defaults {
            return Err(Error::Unavailable("its default_transaction_read_only was changed".into()));
        }
        server.close_unused();
        let _ = timeout(WATCH_EVERY, server.in_doubt.notified()).await;
    }
}
