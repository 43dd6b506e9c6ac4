//! Which faults strike when: a function of the seed.

use std::time::Duration;

use fastrand::Rng;

pub(super) const DISPATCHERS: usize = 2;
pub(super) const WORKERS: usize = 3;
pub(super) const LEASE: Duration = Duration::from_secs(3);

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
}

/// Two faults, each after its own delay, so that they overlap.
#[derive(Debug, PartialEq)]
pub(super) struct Round {
    pub(super) process: (Duration, ProcessFault),
    pub(super) server: (Duration, ServerFault),
}

/// Each deck is five rounds, in which every kind of fault strikes once.
pub(super) fn draw(rng: &mut Rng, decks: usize) -> Vec<Round> {
    let mut rounds = Vec::new();
    let crashes_first = rng.bool();
    for deck in 0..decks {
        let crash = crashes_first == (deck % 2 == 0);
        let mut on_processes = [
            ProcessFault::Kill(worker(rng)),
            ProcessFault::Kill(dispatcher(rng)),
            ProcessFault::Freeze(worker(rng), past_the_lease(rng)),
            ProcessFault::Freeze(dispatcher(rng), past_the_lease(rng)),
            ProcessFault::Terminate(worker(rng)),
        ];
        let mut on_servers = [
            ServerFault::RestartQueue { crash },
            ServerFault::RestartDatabase { crash },
            ServerFault::CutDatabase,
            ServerFault::CutQueueAndReplies,
            ServerFault::Isolate { worker: rng.usize(..WORKERS), time: past_the_lease(rng) },
        ];
        rng.shuffle(&mut on_processes);
        rng.shuffle(&mut on_servers);
        for (process, server) in on_processes.into_iter().zip(on_servers) {
            rounds.push(Round { process: (delay(rng), process), server: (delay(rng), server) });
        }
    }
    rounds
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
    let from = |seed| draw(&mut Rng::with_seed(seed), 2);
    assert_eq!(from(1), from(1));
    assert_ne!(from(1), from(2));
}
