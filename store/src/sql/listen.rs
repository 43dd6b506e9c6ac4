//! Hears from PostgreSQL which requests other processes have finished.

use std::time::Duration;

use sqlx::PgPool;
use sqlx::postgres::{PgListener, PgPoolOptions};
use stackhand_protocol::Backoff;
use tokio::time::timeout;

use super::{Db, Pool, STATEMENT_TIMEOUT};
use crate::waiters::Waiters;
use crate::{Error, Result};

const CHANNEL: &str = "stackhand_finished";
/// After this much quiet the connection is tested, since one that is cut in silence is quiet too.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// SQLite cannot tell one process of another's commits.
const SQLITE_RECHECK: Duration = Duration::from_secs(2);

impl Db {
    pub(crate) async fn listen(&self, waiters: &Waiters) -> ! {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            let pause = match &self.pool {
                Pool::Sqlite(_) => SQLITE_RECHECK,
                Pool::Postgres { queries: pool, .. } => {
                    if let Err(error) = relay(pool, waiters, &mut backoff).await {
                        tracing::debug!(%error, "not listening for finished requests");
                    }
                    backoff.next_delay()
                }
            };
            tokio::time::sleep(pause).await;
            waiters.wake_all();
        }
    }
}

async fn relay(shared: &PgPool, waiters: &Waiters, backoff: &mut Backoff) -> Result<()> {
    let silent = |_| Error::Unavailable("the connection is silent".into());
    // A pool of its own, so that a dead connection takes no place from the statements.
    let own = PgPoolOptions::new()
        .max_connections(1)
        .acquire_timeout(HEARTBEAT)
        .connect_lazy_with((*shared.connect_options()).clone());
    let mut listener = PgListener::connect_with(&own).await?;
    listener.eager_reconnect(false);
    timeout(STATEMENT_TIMEOUT, listener.listen(CHANNEL)).await.map_err(silent)??;
    backoff.reset();
    waiters.wake_all();
    loop {
        match timeout(HEARTBEAT, listener.try_recv()).await {
            Ok(notification) => match notification? {
                Some(notification) => waiters.wake(notification.payload()),
                None => return Ok(()),
            },
            Err(_) => {
                timeout(HEARTBEAT, sqlx::query("SELECT 1").execute(&mut listener))
                    .await
                    .map_err(silent)??;
            }
        }
    }
}
