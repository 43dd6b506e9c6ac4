//! A fleet under load and under faults, audited from outside. See docs/design/chaos.md.

mod audit;
mod client;
mod fleet;
mod journal;
mod proxy;
mod queue;
mod schedule;
mod workload;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::client::{Client, Sent};
use self::queue::{Queue, Transport};
use self::workload::Life;
use crate::support::{Engine, PrivateServer, Sandbox};

const TIMEOUT: Duration = Duration::from_secs(180);
/// A round's resources start one after another, over this time.
const ROUND: Duration = Duration::from_secs(3);

struct Size {
    operations: usize,
    decks_of_faults: usize,
    resources_at_once: usize,
}

const FULL: Size = Size { operations: 20_000, decks_of_faults: 3, resources_at_once: 200 };
const SHORT: Size = Size { operations: 600, decks_of_faults: 1, resources_at_once: 80 };

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes; run `make chaos`"]
async fn full() {
    run(Transport::RabbitMq, FULL).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short() {
    run(Transport::RabbitMq, SHORT).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_on_sqs() {
    run(Transport::Sqs, SHORT).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_on_mns() {
    run(Transport::Mns, SHORT).await;
}

async fn run(transport: Transport, Size { operations, decks_of_faults, resources_at_once }: Size) {
    // Each run has seven busy processes, and a starved worker loses leases that no fault took.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    crate::support::allow_many_connections();
    let seed = std::env::var("STACKHAND_CHAOS_SEED")
        .map_or_else(|_| fastrand::u32(..).into(), |seed| seed.parse().expect("a seed is a whole number"));
    println!("{transport:?}, STACKHAND_CHAOS_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let rounds = schedule::draw(&mut rng, decks_of_faults);
    let mut lives = workload::draw(&mut rng, operations);

    let (sandbox, engine) = (Sandbox::new(), Engine::start().await);
    let ((queue, server), database) =
        tokio::join!(Queue::start(transport, &sandbox), PrivateServer::postgres(""));
    let (mut processes, mut servers) =
        fleet::start(&sandbox, &engine, (&queue, server), database, TIMEOUT).await;
    let journal = sandbox.write("journal", "");
    let client = Client::new(engine, queue, processes.api_urls(), &journal, TIMEOUT);
    let mut load =
        Load { client: client.into(), room: Semaphore::new(resources_at_once).into(), lives: JoinSet::new() };

    let began = Instant::now();
    for (index, round) in rounds.iter().enumerate() {
        println!("{:>6.1}s  {:?} and {:?}", began.elapsed().as_secs_f64(), round.process.1, round.server.1);
        let share = lives.split_off(lives.len() - lives.len() / (rounds.len() - index));
        let faults = async {
            // A fleet that is still idle from the last fault has nothing to lose in the next.
            journal::next_start(&journal, None).await;
            let on_a_process = async {
                sleep(round.process.0).await;
                processes.suffer(round.process.1, &journal).await;
            };
            let on_a_server = async {
                sleep(round.server.0).await;
                servers.suffer(round.server.1).await;
            };
            tokio::join!(on_a_process, on_a_server);
        };
        tokio::join!(load.add(share), faults);
    }
    let sent = load.lives.join_all().await.into_iter().flatten();
    println!("{:>6.1}s  the load has ended", began.elapsed().as_secs_f64());
    processes.until_ready().await;
    let conclusions = futures::stream::iter(sent).map(|sent| load.client.conclude(sent));
    let exchanges: Vec<_> = conclusions.buffer_unordered(64).collect().await;

    let mut journal = journal::parse(&sandbox.read("journal"));
    let frozen_steps = journal::date_frozen_steps(&mut journal, &processes.halts);
    println!("{frozen_steps:>7} steps that a freeze caught, and that ran on waking");
    let report = audit::audit(&exchanges, &journal, &processes.halts);
    println!("{report}");
    // A failed audit needs the whole logs, and not the ends that a process prints when it is dropped.
    drop(processes);
    assert_eq!(exchanges.len(), operations + operations / 4);
    assert!(report.passes(), "the audit failed; the logs and the journal are in {}", keep(&sandbox, seed));
    assert!(report.cut_short > 0, "no fault met a running handler, so the run proves little");
}

struct Load {
    client: Arc<Client>,
    room: Arc<Semaphore>,
    lives: JoinSet<Vec<Sent>>,
}

impl Load {
    async fn add(&mut self, share: Vec<Life>) {
        let mut pace = tokio::time::interval(ROUND / share.len() as u32);
        for life in share {
            pace.tick().await;
            let (client, place) = (self.client.clone(), self.room.clone().acquire_owned().await);
            self.lives.spawn(async move {
                let _place = place;
                client.live(&life).await
            });
        }
    }
}

/// Copies the sandbox's files to where they outlast the test, and says where that is.
fn keep(sandbox: &Sandbox, seed: u64) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{seed}"));
    std::fs::create_dir_all(&folder).unwrap();
    for file in std::fs::read_dir(sandbox.path("")).unwrap().flatten().filter(|file| file.path().is_file()) {
        std::fs::copy(file.path(), folder.join(file.file_name())).unwrap();
    }
    folder.display().to_string()
}
