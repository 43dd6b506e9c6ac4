//! Whether the store can do its job, judged by real statements and by a check every few seconds.

use std::sync::{Mutex, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::key_check::{self, Ring};
use crate::sql::{Db, History, READ_HISTORY};
use crate::{Core, Error, Result, lock};

/// A check is two statements. With the one that watches a PostgreSQL server, that is one a second.
const CHECK_EVERY: Duration = Duration::from_secs(4);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Enough to tell a full disk at start, and quick.
const ROOM_AT_START_KIB: usize = 256;
/// More than the largest commit, so that a disk which is nearly full does not pass.
const ROOM_TO_RECOVER_KIB: usize = 10 << 10;

/// What the next check must prove, besides the usual. Each includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    None,
    Writes,
    Room { kibibytes: usize },
}

pub(crate) struct Health {
    state: watch::Sender<Result<()>>,
    /// Held while `state` is set, so that a check cannot pass over a failure that came during it.
    doubt: Mutex<Doubt>,
    is_check_due: Notify,
    checker: OnceLock<AbortHandle>,
}

impl Health {
    pub(crate) fn new() -> Self {
        Self {
            state: watch::Sender::new(Err(Error::not_reached())),
            doubt: Mutex::new(Doubt::Room { kibibytes: ROOM_AT_START_KIB }),
            is_check_due: Notify::new(),
            checker: OnceLock::new(),
        }
    }

    /// The first call starts the checks, which a short command has no use for.
    pub(crate) fn watch(&self, core: Weak<Core>) -> watch::Receiver<Result<()>> {
        self.checker.get_or_init(|| tokio::spawn(keep_checking(core)).abort_handle());
        self.state.subscribe()
    }

    pub(crate) fn is_watched(&self) -> bool {
        self.checker.get().is_some()
    }

    pub(crate) fn stop(&self) {
        self.checker.get().inspect(|checker| checker.abort());
        self.state.send_modify(|state| *state = Err(Error::stopping()));
    }

    pub(crate) fn check_soon(&self) {
        self.is_check_due.notify_one();
    }

    /// Takes note of a statement that failed.
    pub(crate) fn note_failure(&self, error: &Error) {
        match error {
            Error::Unwritable(_) => self.fail(error, Doubt::Room { kibibytes: ROOM_TO_RECOVER_KIB }),
            Error::Misconfigured(_) => self.report(error),
            // It may have been one connection or one slow statement, so a check decides.
            Error::Unavailable(_) => {
                let mut doubt = lock(&self.doubt);
                *doubt = Doubt::Writes.max(*doubt);
                self.check_soon();
            }
            Error::Rejected(_) | Error::Unreadable(_) => {}
        }
    }

    /// The store is unhealthy until a check that starts after this has passed.
    pub(crate) fn report(&self, error: &Error) {
        self.fail(error, Doubt::Writes);
    }

    fn fail(&self, error: &Error, new_doubt: Doubt) {
        let mut doubt = lock(&self.doubt);
        *doubt = new_doubt.max(*doubt);
        self.publish(Err(error.clone()));
    }

    /// Returns false if a statement failed during the check, which must then be repeated.
    fn pass(&self) -> bool {
        let doubt = lock(&self.doubt);
        if *doubt == Doubt::None {
            self.publish(Ok(()));
        }
        *doubt == Doubt::None
    }

    fn publish(&self, health: Result<()>) {
        self.state.send_if_modified(|known| {
            let has_changed = *known != health && *known != Err(Error::stopping());
            if has_changed {
                match &health {
                    _ if !self.is_watched() => {}
                    Ok(()) => tracing::info!("the store is reachable"),
                    Err(error) => tracing::error!(%error, "taking no work until the store is back"),
                }
                *known = health;
            }
            has_changed
        });
    }

    async fn check_and_wait(&self, db: &Db) {
        let doubt = std::mem::replace(&mut *lock(&self.doubt), Doubt::None);
        let is_check_due = match check(db, doubt).await {
            Ok(()) => !self.pass(),
            Err(error) => {
                self.fail(&error, doubt.max(Doubt::Writes));
                false
            }
        };
        sleep(SHORTEST_PAUSE).await;
        if !is_check_due {
            let _ = timeout(CHECK_EVERY - SHORTEST_PAUSE, self.is_check_due.notified()).await;
        }
    }
}

async fn keep_checking(core: Weak<Core>) {
    while let Some(core) = core.upgrade() {
        core.db.health.check_and_wait(&core.db).await;
    }
}

/// Reads the schema's version and the keys in use, and records this process's, which is a real write.
async fn check(db: &Db, doubt: Doubt) -> Result<()> {
    let sql = format!(
        "SELECT rings.*, history.* FROM ({READ_HISTORY}) AS history LEFT JOIN ({}) AS rings ON TRUE",
        key_check::read_rings(db.now())
    );
    let rows = db.fetch(&sql, Vec::new()).await?;
    History::from_row(crate::sql::first(&rows)?, Ring::COLUMNS)?.require_usable()?;
    let rings = Ring::from_rows(&rows)?;
    db.keys.judge(&rings)?;
    if doubt > Doubt::None || !db.keys.is_freshly_recorded(&rings) {
        db.fetch(&db.keys.record(db.now(), db.is_in_fleet()), Vec::new()).await?;
    }
    match doubt {
        Doubt::Room { kibibytes } => match db.check_space(kibibytes).await {
            // A database that forbids the check's table can still serve.
            Err(Error::Rejected(_)) => Ok(()),
            checked => checked,
        },
        _ => Ok(()),
    }
}
