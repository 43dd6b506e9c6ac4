//! The gauge of the ledger's open requests. Dispatchers export it too, so that it shows work for which no worker lives.

use std::sync::LazyLock;
use std::time::Duration;

use prometheus::{IntGaugeVec, register_int_gauge_vec};
use stackhand_store::ledger::{Ledger, OpenRequests};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(2);

static GAUGE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let help = "Requests that wait or run in the ledger.";
    register_int_gauge_vec!("stackhand_ledger_requests", help, &["queue", "state"]).expect("the name is free")
});

/// `own_queues` show a zero too. A count that cannot be had is left out, since a stale one would mislead an autoscaler.
pub(crate) async fn measure(ledger: &Ledger, own_queues: &[String]) {
    let open = timeout(PATIENCE, ledger.open_requests()).await;
    GAUGE.reset();
    let Ok(Ok(open)) = open else { return };
    for queue in own_queues.iter().chain(open.iter().map(|open| &open.queue)) {
        for state in OpenRequests::STATES {
            GAUGE.with_label_values(&[queue, state]);
        }
    }
    for OpenRequests { queue, state, count } in &open {
        GAUGE.with_label_values(&[queue, state]).set(*count as i64);
    }
}
