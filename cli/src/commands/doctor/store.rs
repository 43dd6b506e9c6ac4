//! The database, its schema, its keys and its clock.

use std::time::Duration;

use stackhand_protocol::Timestamp;
use stackhand_store::Error;
use stackhand_store::insight::{Probe, Schema, probe};
use tokio::time::timeout;

use super::Area::{Store, Time};
use super::{Finding, PATIENCE};
use crate::config::Config;

const TOLERATED_SKEW: Duration = Duration::from_secs(5);
const REACH_IT: &str =
    "Check store.url: that the database exists and can be reached, and the user and password.";

pub(super) async fn check(config: &Config) -> Vec<Finding> {
    let is_worker_alone = config.dispatcher.is_none()
        && config.worker.queues.iter().any(|queue| {
            config.amqp.is_some() || !matches!(queue.queue, stackhand_protocol::ServiceToken::Queue(_))
        });
    if config.store.is_none() && is_worker_alone {
        return vec![Store.warning(
            "there is no [store], so a worker keeps its ledger in memory, and the console cannot see it",
            "With more than one worker, give them all the same PostgreSQL in store.url.",
        )];
    }
    let settings = config.store_or_default();
    let name = if settings.is_shared() { "PostgreSQL" } else { "SQLite" };
    let asked_at = Timestamp::now();
    match timeout(PATIENCE, probe(&settings)).await {
        Ok(Ok(probe)) => {
            [judge(name, &probe)].into_iter().chain(probe.now.map(|now| clock(asked_at, now))).collect()
        }
        Ok(Err(Error::Misconfigured(why))) => vec![Store.fault(why, "Correct that in [store].")],
        Ok(Err(error)) => vec![Store.fault(error, REACH_IT)],
        Err(_) => vec![Store.fault(format!("{name} gave no answer within {PATIENCE:?}"), REACH_IT)],
    }
}

fn judge(name: &str, probe: &Probe) -> Finding {
    match probe.schema {
        Schema::TooNew => Store.fault(format!("{name} has a schema that this version is too old for"), "Upgrade Stackhand."),
        _ if !probe.is_writable => Store.fault(
            format!("{name} does not let this user write and create tables"),
            "Point store.url at the primary, and grant the user CREATE on the schema.",
        ),
        _ if probe.lacks_key => Store.fault(
            "the newest request in the store is encrypted with a key that is missing here",
            "Give every process the same store.encryption_keys. With SQLite, restore the .keys file beside the database.",
        ),
        Schema::Absent => Store.ok(format!("{name} is empty; the first start creates its tables")),
        Schema::Older => Store.ok(format!("{name} answers; the next start migrates its schema")),
        Schema::Usable => Store.ok(format!("{name} answers, and its schema and keys fit")),
    }
}

/// The store read its clock at some moment between `asked_at` and now.
fn clock(asked_at: Timestamp, theirs: Timestamp) -> Finding {
    match asked_at.since(theirs).max(theirs.since(Timestamp::now())) {
        skew if skew > TOLERATED_SKEW => Time.warning(
            format!("this machine's clock and the store's differ by {}s", skew.as_secs()),
            "Run NTP on both. Deadlines are judged by the store's clock, and signatures by this one.",
        ),
        _ => Time.ok("this machine's clock agrees with the store's"),
    }
}
