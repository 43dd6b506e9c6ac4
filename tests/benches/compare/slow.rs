//! Handlers that wait, as real ones do: does the rate grow with the number of workers?

use futures::future::join_all;

use crate::drain;
use crate::engine::Engine;
use crate::rates::{self, HEADINGS, RATE};
use crate::report::{Table, Targets};
use crate::rig::{Measured, Rig, WorkerSetup, fill};
use crate::support::{Database, Sandbox};
use crate::work::Work;

const HANDLER_MS: u64 = 100;
/// So few that eight workers ask for less than one small machine can do, or that would be what is measured.
const CONCURRENCY: usize = 16;
const CALLS_A_SLOT: usize = 50;
const FLEETS: [usize; 4] = [1, 2, 4, 8];
const LEDGERS: [(&str, bool); 2] = [("in memory", false), ("in PostgreSQL", true)];

fn name(workers: usize, ledger: &str) -> String {
    format!("{workers} × {CONCURRENCY} slots, ledger {ledger}")
}

pub(crate) async fn run(rig: &Rig, targets: &mut Targets) {
    let mut table = Table::new(HEADINGS);
    for _ in 0..rig.options.runs {
        for (ledger, is_shared) in LEDGERS {
            for size in FLEETS {
                let database = rig.database().await;
                let measured = once(rig, size, is_shared.then_some(&database)).await;
                rates::add(&mut table, &name(size, ledger), measured);
                rig.remove(database).await;
            }
        }
    }
    println!("{table}");
    for (ledger, _) in LEDGERS {
        for size in FLEETS.into_iter().skip(1) {
            let gain = table.ratio(&name(size, ledger), &name(1, ledger), RATE);
            targets.at_least(
                0.9,
                &format!("{} ÷ linear", name(size, ledger)),
                gain.map(|gain| gain / size as f64),
            );
        }
    }
}

async fn once(rig: &Rig, size: usize, database: Option<&Database>) -> Measured {
    let calls_a_slot = rig.options.count(CALLS_A_SLOT).max(3);
    let work = Work::new(size * CONCURRENCY * calls_a_slot).sleeping(HANDLER_MS);
    let (broker, engine, sandbox) = (rig.queue().await, Engine::start(work), Sandbox::new());
    let replies_to = [&*engine.url];
    let setup = WorkerSetup { concurrency: CONCURRENCY, ..WorkerSetup::new(&broker, database, &replies_to) };
    // The workers are up first, so that all of them are at work from the first reply on.
    let workers = join_all((0..size).map(|_| setup.start(&sandbox))).await;
    let pids: Vec<_> = workers.iter().map(|worker| worker.pid).collect();
    let ((), measured) =
        tokio::join!(fill(&broker, &engine, 0..work.count), drain::time(rig, &engine, &pids));
    drain::stop(workers, broker).await;
    measured
}
