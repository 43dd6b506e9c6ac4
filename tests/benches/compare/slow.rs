//! Handlers that wait, as real ones do: does the rate grow with the number of workers?

use futures::future::join_all;

use crate::drain;
use crate::engine::Engine;
use crate::rates::{self, HEADINGS, RATE};
use crate::report::{Table, Targets};
use crate::rig::{Rig, WorkerSetup, fill};
use crate::support::Sandbox;
use crate::work::Work;

const HANDLER_MS: u64 = 100;
/// The default.
const CONCURRENCY: usize = 64;
const CALLS_A_SLOT: usize = 50;
const FLEETS: [usize; 4] = [1, 2, 4, 8];

fn name(workers: usize) -> String {
    format!("{workers} × {CONCURRENCY} slots")
}

pub(crate) async fn run(rig: &Rig, targets: &mut Targets) {
    let mut table = Table::new(HEADINGS);
    for _ in 0..rig.options.runs {
        for size in FLEETS {
            let work = Work::new(rig.options.count(size * CONCURRENCY * CALLS_A_SLOT)).sleeping(HANDLER_MS);
            let (broker, engine, sandbox) = (rig.queue().await, Engine::start(work), Sandbox::new());
            let (database, replies_to) = (rig.database().await, [&*engine.url]);
            fill(&broker, &engine, 0..work.count).await;
            let setup =
                WorkerSetup { concurrency: CONCURRENCY, ..WorkerSetup::new(&broker, Some(&database), &replies_to) };
            let workers = join_all((0..size).map(|_| setup.start(&sandbox))).await;
            let pids: Vec<_> = workers.iter().map(|worker| worker.pid).collect();
            rates::add(&mut table, &name(size), drain::time(rig, &engine, &pids).await);
            drain::stop(workers, broker).await;
            rig.remove(database).await;
        }
    }
    println!("{table}");
    for size in &FLEETS[1..] {
        let share = table.ratio(&name(*size), &name(1), RATE).map(|gain| gain / *size as f64);
        targets.at_least(0.9, &format!("Slow handlers, {size} workers ÷ linear"), share);
    }
}
