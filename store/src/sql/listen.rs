//! Hears from PostgreSQL which requests other processes have finished, and polls while it cannot.

use std::convert::Infallible;
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::hosts::{CONNECT_TIMEOUT, within};
use super::postgres::Postgres;
use super::server::{PING_TIMEOUT, Server};
use super::{Backend, Db};
use crate::waiters::Waiters;
use crate::{Error, Result};

const CHANNEL: &str = "stackhand_finished";
/// A listener that is deaf, or cut off in silence, looks like one with nothing to hear. So the process
/// notifies itself this often, from another connection.
const ECHO_EVERY: Duration = Duration::from_secs(5);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);
/// Behind a pooler in transaction mode no listener hears, and each try leaves a LISTEN in the pool.
const DEAF_PAUSE: Duration = Duration::from_secs(60);
/// Each poll makes every waiter read, so the more there are, the longer the pause.
const SHORTEST_POLL: Duration = Duration::from_millis(200);
const POLL_PAUSE_A_WAITER: Duration = Duration::from_millis(1);
/// Also the pause on SQLite, which cannot tell one process of another's commits, and seldom has two.
const LONGEST_POLL: Duration = Duration::from_secs(2);

impl Db {
    pub(crate) async fn listen(&self, waiters: &Waiters) -> Infallible {
        let Backend::Postgres(postgres) = &self.backend else {
            loop {
                sleep(LONGEST_POLL).await;
                waiters.wake_all();
            }
        };
        let is_hearing = watch::Sender::new(false);
        tokio::select! {
            never = poll_while_deaf(waiters, is_hearing.subscribe()) => never,
            never = self.keep_listening(postgres, waiters, &is_hearing) => never,
        }
    }

    async fn keep_listening(
        &self,
        postgres: &Postgres,
        waiters: &Waiters,
        is_hearing: &watch::Sender<bool>,
    ) -> Infallible {
        let mut has_warned = false;
        loop {
            if let Ok(server) = postgres.server().await {
                let ended = server.until_left(self.relay(&server, waiters, is_hearing)).await;
                match (ended, is_hearing.send_replace(false)) {
                    (Ok(EchoMissed), false) => {
                        if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!(
                                "LISTEN hears nothing, as behind a pooler in transaction mode; polling instead"
                            );
                        }
                        let _ = timeout(DEAF_PAUSE, server.left()).await;
                    }
                    (Ok(EchoMissed), true) => tracing::warn!("LISTEN has gone deaf; connecting again"),
                    (Err(error), _) => tracing::debug!(%error, "not listening for finished requests"),
                }
            }
            sleep(RECONNECT_PAUSE).await;
        }
    }

    async fn relay(
        &self,
        server: &Server,
        waiters: &Waiters,
        is_hearing: &watch::Sender<bool>,
    ) -> Result<EchoMissed> {
        let (echo_channel, echo) = (format!("stackhand_echo_{:x}", fastrand::u64(..)), Notify::new());
        let pool = PgPoolOptions::new().max_connections(1).connect_lazy_with(server.options.clone());
        let subscribe = async {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            listener.listen_all([CHANNEL, &echo_channel]).await?;
            Ok(listener)
        };
        let mut listener = within(CONNECT_TIMEOUT, subscribe).await?;
        let hear = async {
            while let Some(notification) = listener.try_recv().await? {
                match notification.channel() {
                    CHANNEL => waiters.wake(notification.payload()),
                    _ => echo.notify_one(),
                }
            }
            Err(Error::Unavailable("the connection was lost".into()))
        };
        let test_hearing = async {
            loop {
                self.fetch("SELECT 1 FROM pg_notify($1, '')", vec![echo_channel.as_str().into()]).await?;
                if timeout(PING_TIMEOUT, echo.notified()).await.is_err() {
                    return Ok(EchoMissed);
                }
                is_hearing.send_if_modified(|is_hearing| !std::mem::replace(is_hearing, true));
                sleep(ECHO_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            lost = hear => lost,
            missed = test_hearing => missed,
        }
    }
}

struct EchoMissed;

/// The last poll comes after the listener is known to hear, so nothing falls between the two.
async fn poll_while_deaf(waiters: &Waiters, mut is_hearing: watch::Receiver<bool>) -> Infallible {
    loop {
        if *is_hearing.borrow_and_update() {
            waiters.wake_all();
            let _ = is_hearing.changed().await;
        } else {
            let pause = SHORTEST_POLL + POLL_PAUSE_A_WAITER.mul_f64(waiters.count() as f64);
            if timeout(pause.min(LONGEST_POLL), is_hearing.changed()).await.is_err() {
                waiters.wake_all();
            }
        }
    }
}
