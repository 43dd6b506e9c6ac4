//! A fleet under load and under faults, audited from outside. See docs/design/chaos.md.

mod audit;
mod client;
mod cluster;
mod fleet;
mod journal;
mod load;
mod queue;
mod schedule;
mod single;
mod workload;

use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};

use fastrand::Rng;
use tokio::sync::Mutex;
use tokio::time::sleep;

use self::client::Client;
use self::cluster::Cluster;
use self::fleet::{Fleet, Site};
use self::load::Load;
use self::queue::{Queue, Transport};
use self::schedule::{Round, ServerFault};
use self::single::Single;
use self::workload::Overload;
use crate::support::{Engine, Sandbox};

const PROVES_LITTLE: &str = "no fault met a running handler, so the run proves little";

struct Plan {
    seed: u64,
    rng: Rng,
    rounds: Vec<Round>,
    /// Without those of an overload.
    requests: usize,
    /// A round's resources start one after another, over this time.
    round_time: Duration,
    resources_at_once: usize,
    /// Whether some handlers run in child processes.
    has_children: bool,
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes, and needs root; run `make chaos`"]
async fn full() {
    /// As many as two cores can take, with all servers on them.
    const REQUESTS_A_SECOND: f64 = 700.0;
    let (seed, mut rng) = seeded("a cluster");
    let requests = setting("STACKHAND_CHAOS_REQUESTS").unwrap_or(250_000);
    let rounds = schedule::for_a_cluster(&mut rng, setting("STACKHAND_CHAOS_ROUNDS").unwrap_or(24));
    assert!(
        !rounds.is_empty() && requests >= 10 * rounds.len(),
        "a run needs a round, and 10 requests for each"
    );
    let round_time =
        Duration::from_secs_f64((requests as f64 / rounds.len() as f64 / REQUESTS_A_SECOND).max(8.0));
    let plan = Plan { seed, rng, rounds, requests, round_time, resources_at_once: 600, has_children: true };

    let (sandbox, mut engine) = (Sandbox::new(), Engine::start().await);
    let (mut cluster, site, queue) = Cluster::start(&sandbox, &mut engine).await;
    let cut_short =
        run(plan, &sandbox, engine, (site, queue), async |fault| cluster.suffer(fault).await).await;
    assert!(cut_short > 0, "{PROVES_LITTLE}");
}

#[tokio::test(flavor = "multi_thread")]
async fn short() {
    run_short(Transport::RabbitMq).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_on_sqs() {
    run_short(Transport::Sqs).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn short_on_mns() {
    run_short(Transport::Mns).await;
}

async fn run_short(transport: Transport) {
    // Each run has seven busy processes, and a starved worker loses leases that no fault took.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let _turn = ONE_AT_A_TIME.lock().await;
    // Only a few faults aim at a call, and by chance all may miss. Every run must pass its audit.
    for _ in 0..3 {
        if run_short_once(transport).await > 0 {
            return;
        }
    }
    panic!("{PROVES_LITTLE}");
}

async fn run_short_once(transport: Transport) -> usize {
    let (seed, mut rng) = seeded(&format!("{transport:?}"));
    let (rounds, round_time) = (schedule::for_single_servers(&mut rng), Duration::from_secs(3));
    let plan =
        Plan { seed, rng, rounds, requests: 750, round_time, resources_at_once: 80, has_children: false };

    let (sandbox, engine) = (Sandbox::new(), Engine::start().await);
    let (mut servers, site, queue) = Single::start(&sandbox, transport).await;
    run(plan, &sandbox, engine, (site, queue), async |fault| servers.suffer(fault).await).await
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

fn seeded(servers: &str) -> (u64, Rng) {
    let seed = setting("STACKHAND_CHAOS_SEED").unwrap_or_else(|| fastrand::u32(..).into());
    println!("On {servers}, STACKHAND_CHAOS_SEED={seed}");
    (seed, Rng::with_seed(seed))
}

/// Returns how many calls were cut short.
async fn run(
    Plan { seed, mut rng, rounds, requests, round_time, resources_at_once, has_children }: Plan,
    sandbox: &Sandbox,
    engine: Engine,
    (site, queue): (Site, Queue),
    mut strike_servers: impl AsyncFnMut(ServerFault),
) -> usize {
    crate::support::allow_many_connections();
    let _evidence = Evidence { sandbox, seed };
    let mut lives = workload::draw(&mut rng, requests, has_children);
    let mut fleet = Fleet::start(sandbox, &engine, &queue, &site, has_children).await;
    let journal = sandbox.write("journal", "");
    let load = Load::new(Client::new(engine, queue, fleet.api_urls(), &journal), resources_at_once);

    let began = Instant::now();
    let announce =
        |what: &str| println!("{:>6.1}s {:>7} sent  {what}", began.elapsed().as_secs_f64(), load.requests());
    for (index, round) in rounds.iter().enumerate() {
        let share = lives.split_off(lives.len() - lives.len() / (rounds.len() - index));
        let faults = async {
            // A fleet that is still idle from the last fault has nothing to lose in the next.
            journal::next_start(&journal, None).await;
            let Round::Faults { process, server } = round else {
                fleet.until_ready().await;
                announce("Overload");
                return load.overload(Overload::draw(&mut rng, index)).await;
            };
            announce(&format!("{:?} and {:?}", process.1, server.1));
            let on_a_process = async {
                sleep(process.0).await;
                fleet.suffer(process.1, &journal).await;
            };
            let on_a_server = async {
                sleep(server.0).await;
                strike_servers(server.1).await;
            };
            tokio::join!(on_a_process, on_a_server);
        };
        tokio::join!(load.add(share, round_time), faults);
    }
    let sent = load.until_ended().await;
    announce("the load has ended");
    fleet.until_ready().await;
    let exchanges = load.conclude(sent).await;

    let mut journal = journal::parse(&sandbox.read("journal"));
    let frozen_steps = journal::date_frozen_steps(&mut journal, &fleet.halts);
    println!("{frozen_steps:>7} steps that a freeze caught, and that ran on waking");
    let report = audit::audit(&exchanges, &journal, &fleet.halts);
    println!("{report}");
    // A failed audit needs the whole logs, and not the ends that a process prints when it is dropped.
    drop(fleet);
    assert!(exchanges.len() == load.requests() && exchanges.len() >= requests);
    assert!(report.passes(), "the audit failed");
    report.cut_short
}

/// If the run fails, this copies the sandbox's files to where they outlast it.
struct Evidence<'a> {
    sandbox: &'a Sandbox,
    seed: u64,
}

impl Drop for Evidence<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("chaos-{}", self.seed));
        std::fs::create_dir_all(&folder).unwrap();
        let files = std::fs::read_dir(self.sandbox.path("")).unwrap().flatten();
        for file in files.filter(|file| file.path().is_file()) {
            std::fs::copy(file.path(), folder.join(file.file_name())).unwrap();
        }
        eprintln!("The logs and the journal are in {}", folder.display());
    }
}
