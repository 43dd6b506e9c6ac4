//! Runs whole workers against a database, a broker and an engine that are simulated, on a paused clock.
//!
//! Everything between a delivery and a reply's HTTP request is the real code: intake, slots, the sweeper, the
//! job's loop, leases, batches, the write cache and the estimated clock.
//!
//! STACKHAND_SIMULATION_SEED chooses one run. Hash maps and `select!` draw their own random numbers, so it may
//! take a few tries to show the same breach again.

#![allow(clippy::unwrap_used)]

mod broker;
mod database;
mod observer;
mod planted;
mod world;

use std::collections::BTreeSet;

use stackhand_store::ledger::{Cache, WriteCache};

use self::planted::Planted;
use self::world::Trouble;

const RUNS: u64 = 16;

fn real_cache() -> Box<dyn Cache> {
    Box::new(WriteCache::default())
}

/// Runs every seed, and returns what the runs came across.
fn run_all(trouble: Trouble) -> BTreeSet<&'static str> {
    let chosen = std::env::var("STACKHAND_SIMULATION_SEED").ok().map(|seed| seed.parse().unwrap());
    let run = |seed| match world::run(seed, trouble, real_cache) {
        Ok(seen) => seen,
        Err(breach) => panic!("{breach}, with STACKHAND_SIMULATION_SEED={seed}"),
    };
    chosen.map_or(0..RUNS, |seed| seed..seed + 1).flat_map(run).collect()
}

/// Runs that never reach a path say nothing about it.
#[track_caller]
fn assert_reached(seen: &BTreeSet<&str>, paths: &[&str]) {
    let missed: Vec<_> = paths.iter().filter(|path| !seen.contains(*path)).collect();
    assert!(
        missed.is_empty() || std::env::var_os("STACKHAND_SIMULATION_SEED").is_some(),
        "no run reached {missed:?}"
    );
}

#[test]
fn the_promises_hold_while_commits_are_lost_repeated_and_delayed_and_workers_die() {
    let paths = [
        "a commit was lost",
        "a commit's answer was lost",
        "a commit took effect after its error",
        "a commit was repeated",
        "a batch of ten or more",
        "a cached draft won",
        "a cached draft lost",
        "a guess of a new resource won",
        "a guess of a new resource lost",
        "a commit on the estimated clock",
        "a request waited for a slot",
        "a request was taken over",
        "a suspended call went on",
    ];
    assert_reached(&run_all(Trouble::Everything), &paths);
}

#[test]
fn an_outage_of_the_store_costs_no_work() {
    assert_reached(&run_all(Trouble::Outage), &["a suspended call went on"]);
}

#[test]
fn an_overloaded_fleet_answers_every_request_in_time() {
    assert_reached(
        &run_all(Trouble::Overload),
        &["a request waited for a slot", "a request ran out of time"],
    );
}

#[test]
fn a_steady_overload_fails_requests_before_they_start_and_lets_calls_finish() {
    let seen = world::run(0, Trouble::SteadyOverload, real_cache).unwrap();
    assert_reached(&seen, &["a request ran out of time", "nine calls in ten ran to their end"]);
}

#[test]
fn a_fault_in_the_write_cache_is_found() {
    let shows = |cache, breaches: [&str; 2]| {
        let mut found = (0..RUNS).filter_map(|seed| world::run(seed, Trouble::Everything, cache).err());
        found.any(|found| breaches.iter().any(|breach| found.contains(breach)))
    };
    assert!(shows(Planted::forgetting_the_resource, ["beside a later call", "after a later request"]));
    assert!(shows(Planted::taking_requests_for_new, ["after its outcome", "two outcomes"]));
}
