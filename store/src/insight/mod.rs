//! What the console asks of the store. No cost here grows with the number of finished requests.

mod notes;
mod pending;
#[cfg(test)]
mod plans;
mod probe;
mod traffic;
mod workers;

pub use notes::{Action, Note};
pub use pending::{Load, QueueLoad};
pub use probe::{PostgresServer, Probe, Schema, probe};
pub use traffic::{Tally, Traffic};
pub use workers::{HEARTBEAT, Heartbeat, LiveWorker, QueueReport};

use crate::Result;
use crate::sql::Row;

fn count(row: &Row, index: usize) -> Result<u64> {
    Ok(u64::try_from(row.get::<i64>(index)?).unwrap_or(0))
}
