//! Which faults strike when: a function of the seed.

use std::time::Duration;

use fastrand::Rng;

pub(super) const DISPATCHERS: usize = 2;
pub(super) const WORKERS: usize = 3;
pub(super) const LEASE: Duration = Duration::from_secs(3);
/// How long answers are swallowed before a cut.
pub(super) const BLIND_TIME: Duration = Duration::from_millis(400);
/// Among workers with handlers in child processes, only this one has none, and only it is frozen. A child
/// runs on while its worker is paused, which promise 3 names as its limit.
pub(super) const WORKER_WITHOUT_CHILDREN: usize = 0;
const BROKER_NODES: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Victim {
    Dispatcher(usize),
    Worker(usize),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ProcessFault {
    Kill(Victim),
    Freeze(Victim, Duration),
    Terminate(Victim),
    /// Every worker gets SIGTERM, and there is none for this long.
    ScaleToZero(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ServerFault {
    RestartQueue {
        crash: bool,
    },
    RestartDatabase {
        crash: bool,
    },
    CutDatabase,
    /// The connections that carry messages, and those that carry replies to the dispatchers.
    CutQueueAndReplies,
    /// One worker's connections to the database go silent.
    Isolate {
        worker: usize,
        time: Duration,
    },
    OfCluster(ClusterFault),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum ClusterFault {
    Failover,
    Switchover,
    SwitchoverLeavingReadOnly,
    LoseBrokerNode {
        node: usize,
        time: Duration,
    },
    /// From its peers.
    CutOffBrokerNode {
        node: usize,
        time: Duration,
    },
    /// From the store, the broker and every response URL.
    CutOffWorker {
        worker: usize,
        time: Duration,
    },
}

#[derive(Debug, PartialEq)]
pub(super) enum Round {
    /// Two faults, each after its own delay, so that they overlap.
    Faults { process: (Duration, ProcessFault), server: (Duration, ServerFault) },
    /// It comes alone, since its short deadlines would not outlast an outage.
    Overload,
}

/// Five rounds for single servers, in which each of their faults strikes once.
pub(super) fn for_single_servers(rng: &mut Rng) -> Vec<Round> {
    let (to_freeze, crash) = (worker(rng), rng.bool());
    let (on_processes, on_servers) = (on_processes(rng, to_freeze), on_servers(rng, crash));
    pair(rng, on_processes, on_servers)
}

/// Every twelve rounds hold each fault at least once.
pub(super) fn for_a_cluster(rng: &mut Rng, rounds: usize) -> Vec<Round> {
    let (mut all, mut crash) = (Vec::new(), rng.bool());
    while all.len() < rounds {
        let to_freeze = Victim::Worker(WORKER_WITHOUT_CHILDREN);
        let mut processes = [on_processes(rng, to_freeze), on_processes(rng, to_freeze)].concat();
        processes.push(ProcessFault::ScaleToZero(LEASE * 3));
        let of_cluster = [
            ClusterFault::Failover,
            ClusterFault::Switchover,
            ClusterFault::SwitchoverLeavingReadOnly,
            ClusterFault::LoseBrokerNode { node: rng.usize(..BROKER_NODES), time: past_the_lease(rng) },
            // Long enough for the other nodes to give it up.
            ClusterFault::CutOffBrokerNode { node: rng.usize(..BROKER_NODES), time: Duration::from_secs(15) },
            ClusterFault::CutOffWorker { worker: rng.usize(..WORKERS), time: past_the_lease(rng) * 2 },
        ];
        let servers = [on_servers(rng, crash), of_cluster.map(ServerFault::OfCluster).to_vec()].concat();
        let mut deck = pair(rng, processes, servers);
        deck.insert(rng.usize(..=deck.len()), Round::Overload);
        all.extend(deck);
        crash = !crash;
    }
    all.truncate(rounds);
    all
}

fn on_processes(rng: &mut Rng, to_freeze: Victim) -> Vec<ProcessFault> {
    vec![
        ProcessFault::Kill(worker(rng)),
        ProcessFault::Kill(dispatcher(rng)),
        ProcessFault::Freeze(to_freeze, past_the_lease(rng)),
        ProcessFault::Freeze(dispatcher(rng), past_the_lease(rng)),
        ProcessFault::Terminate(worker(rng)),
    ]
}

fn on_servers(rng: &mut Rng, crash: bool) -> Vec<ServerFault> {
    vec![
        ServerFault::RestartQueue { crash },
        ServerFault::RestartDatabase { crash },
        ServerFault::CutDatabase,
        ServerFault::CutQueueAndReplies,
        ServerFault::Isolate { worker: rng.usize(..WORKERS), time: past_the_lease(rng) },
    ]
}

fn pair(rng: &mut Rng, mut on_processes: Vec<ProcessFault>, mut on_servers: Vec<ServerFault>) -> Vec<Round> {
    assert_eq!(on_processes.len(), on_servers.len());
    rng.shuffle(&mut on_processes);
    rng.shuffle(&mut on_servers);
    let round =
        |(process, server)| Round::Faults { process: (delay(rng), process), server: (delay(rng), server) };
    on_processes.into_iter().zip(on_servers).map(round).collect()
}

fn worker(rng: &mut Rng) -> Victim {
    Victim::Worker(rng.usize(..WORKERS))
}

fn dispatcher(rng: &mut Rng) -> Victim {
    Victim::Dispatcher(rng.usize(..DISPATCHERS))
}

fn past_the_lease(rng: &mut Rng) -> Duration {
    LEASE + Duration::from_millis(rng.u64(500..2000))
}

fn delay(rng: &mut Rng) -> Duration {
    Duration::from_millis(rng.u64(300..1200))
}

#[test]
fn a_seed_repeats_its_schedule() {
    let from = |seed| for_a_cluster(&mut Rng::with_seed(seed), 24);
    assert_eq!(from(1), from(1));
    assert_ne!(from(1), from(2));
}
