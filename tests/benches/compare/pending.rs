//! A dispatcher that holds as many pending operations as its default limit allows.

use std::time::Duration;

use crate::report::{Table, Targets};
use crate::rig::Rig;
use crate::support::{Sandbox, until};
use crate::trip::Callers;
use crate::work::Work;

const OPERATIONS: usize = 100_000;
const WATCHED: Duration = Duration::from_secs(5);
const NAME: &str = "100,000 operations, and no worker";
const MEMORY: &str = "dispatcher, MiB";

pub(crate) async fn run(rig: &Rig, targets: &mut Targets) {
    let mut table = Table::new(&["case", "accepted/s", MEMORY, "PostgreSQL while they wait, % of a core"]);
    for _ in 0..rig.options.runs {
        let (broker, database, sandbox) = (rig.queue().await, rig.database().await, Sandbox::new());
        let mut dispatcher = sandbox.start("dispatcher", &database.dispatcher_config(&broker.url)).await;
        let (callers, work) =
            (Callers::new(&dispatcher, broker.token()), Work::new(rig.options.count(OPERATIONS)));
        let accepting = rig.measure(&[dispatcher.pid], callers.submit_all(work)).await;
        until("every publish", async || broker.counts().await.0 as usize >= work.count).await;

        let watched = WATCHED / u32::from(rig.options.shrink);
        let wait = async {
            tokio::time::sleep(watched).await;
            1
        };
        let waiting = rig.measure(&[dispatcher.pid], wait).await;
        let postgres_percent = waiting.cpu[2] / watched.as_micros() as f64 * 100.0;
        table.add(NAME, &[accepting.rate, accepting.memory_mib.max(waiting.memory_mib), postgres_percent]);
        dispatcher.kill().await;
        broker.delete().await;
        rig.remove(database).await;
    }
    println!("{table}");
    targets.at_most(200.0, "A dispatcher with 100,000 pending: MiB", table.median(NAME, MEMORY));
}
