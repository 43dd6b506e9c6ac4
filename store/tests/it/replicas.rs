//! Several handles on one database, as several processes have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use stackhand_ledger::operation::Verdict;
use stackhand_ledger::{Decision, Event, Phase, Wait};
use stackhand_protocol::Subject;
use stackhand_store::Store;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::ledger::{Job, built, url};
use crate::operations::{answer, apply, get, new_operation, submit};
use crate::support::{Database, PATIENCE, eventually, on_each_database, subject};

on_each_database!(
    replicas_that_start_together_all_migrate,
    a_schema_that_is_too_new_is_refused_and_a_compatible_one_is_not,
    of_handles_that_race_for_a_request_one_runs_it,
    handles_that_race_for_a_resource_take_turns,
    a_handle_sees_what_another_wrote_during_its_lease,
    a_busy_handle_finds_out_that_a_resource_is_not_new,
    of_handles_that_race_on_an_operation_one_accepts_and_one_finishes_it,
    a_waiter_is_woken_by_another_handle,
);

const RACES: usize = 40;

fn handles(database: &Database) -> Vec<Store> {
    (0..3).map(|_| database.open()).collect()
}

async fn replicas_that_start_together_all_migrate(database: Database) {
    let starts = (0..6).map(|number| {
        let store = database.open();
        async move { submit(&store, new_operation(subject(&format!("r{number}")))).await }
    });
    assert_eq!(starts.collect::<JoinSet<_>>().join_all().await, vec![Verdict::Applied; 6]);
}

async fn a_schema_that_is_too_new_is_refused_and_a_compatible_one_is_not(database: Database) {
    database.open().now().await.unwrap();
    database.execute("INSERT INTO migrations VALUES (900, 1)").await;
    database.open().now().await.unwrap();
    database.execute("INSERT INTO migrations VALUES (901, 901)").await;
    let error = database.open().now().await.unwrap_err().to_string();
    assert!(error.contains("schema version 901"), "{error}");
}

async fn of_handles_that_race_for_a_request_one_runs_it(database: Database) {
    let stores = handles(&database);
    let mut bids = JoinSet::new();
    for number in 0..RACES {
        for store in &stores {
            let job = Job::new(store.ledger(), Subject { logical_id: number.to_string(), ..subject("r1") });
            bids.spawn(async move { matches!(job.admit().await.0, Decision::Run(_)).then_some(number) });
        }
    }
    let mut won: Vec<_> = bids.join_all().await.into_iter().flatten().collect();
    won.sort_unstable();
    assert_eq!(won, Vec::from_iter(0..RACES));
}

async fn handles_that_race_for_a_resource_take_turns(database: Database) {
    let (stores, is_taken) = (handles(&database), Arc::new(AtomicBool::new(false)));
    let turns = stores.iter().cycle().take(12).enumerate().map(|(number, store)| {
        let (job, is_taken) = (Job::create(store.ledger(), &format!("r{number}")), is_taken.clone());
        async move {
            job.admit().await;
            eventually("its turn", async || matches!(job.resume().await.0, Decision::Run(_)).then_some(()))
                .await;
            assert!(!is_taken.swap(true, Ordering::SeqCst), "two requests run at once");
            job.entry().await;
            is_taken.store(false, Ordering::SeqCst);
            job.finish(built("db-1")).await.send();
        }
    });
    tokio::task::LocalSet::new()
        .run_until(async {
            let mut tasks = JoinSet::new();
            turns.for_each(|turn| drop(tasks.spawn_local(turn)));
            tasks.join_all().await
        })
        .await;
}

/// The handle that holds a lease remembers the record, and must not go by that once it is out of date.
async fn a_handle_sees_what_another_wrote_during_its_lease(database: Database) {
    let (ours, theirs) = (database.open(), database.open());
    let job = Job::create(ours.ledger(), "r1");
    job.admit().await.run();
    let mut duplicate = Job { ledger: theirs.ledger().clone(), ..job.rival() };
    duplicate.arrival.url = url("duplicate");
    duplicate.admit().await;
    assert_eq!(job.finish(built("db-1")).await.send().urls, [url("r1"), url("duplicate")]);

    // By the remembered record this changes nothing, so no write would show that it is stale.
    let resend = Event::Resend { by: "operator".into() };
    theirs.ledger().apply(job.key(), resend).await.unwrap();
    assert_eq!(job.rival().resume().await.send().reply.physical_id(), "db-1");
}

async fn a_busy_handle_finds_out_that_a_resource_is_not_new(database: Database) {
    let (ours, theirs) = (database.open(), database.open());
    let on = |store: &Store, name: &str, request_id: &str| {
        Job::new(store.ledger(), Subject { logical_id: name.into(), ..subject(request_id) })
    };
    on(&theirs, "Done", "r1").complete(built("db-1")).await;
    on(&theirs, "Running", "r2").admit().await.run();
    for number in 0..20 {
        on(&ours, &format!("New{number}"), "r0").admit().await.run();
    }

    assert_eq!(on(&ours, "Done", "r1").admit().await.send().reply.physical_id(), "db-1");
    let behind = on(&ours, "Running", "r3");
    behind.admit().await;
    assert!(matches!(behind.entry().await.phase, Phase::Waiting { cause: Wait::Turn, .. }));
}

async fn of_handles_that_race_on_an_operation_one_accepts_and_one_finishes_it(database: Database) {
    let stores = handles(&database);
    let mut races = JoinSet::new();
    for id in (0..RACES).map(|number| format!("r{number}")) {
        for (replica, store) in stores.iter().enumerate() {
            let (store, id, ours) = (store.clone(), id.clone(), replica.to_string());
            races.spawn(async move {
                let has_accepted = submit(&store, new_operation(subject(&id))).await == Verdict::Applied;
                let has_finished = apply(&store, &id, answer(&id, &ours)).await == Verdict::Finished;
                assert_eq!(get(&store, &id).await.reply.unwrap().physical_id() == ours, has_finished);
                has_accepted
            });
        }
    }
    assert_eq!(races.join_all().await.into_iter().filter(|has_accepted| *has_accepted).count(), RACES);
}

async fn a_waiter_is_woken_by_another_handle(database: Database) {
    let (waiting, finishing) = (database.open(), database.open());
    submit(&finishing, new_operation(subject("operation"))).await;
    let direct = Job::create(finishing.ledger(), "direct");
    direct.admit().await.run();
    let [mut for_operation, mut for_direct] = ["operation", "direct"].map(|id| waiting.waiter(id));
    let waits = async {
        // All are woken once when the relay has started, for whatever it may have missed.
        tokio::join!(for_operation.woken(), for_direct.woken());
        apply(&finishing, "operation", answer("operation", "db-1")).await;
        for_operation.woken().await;
        direct.finish(built("db-1")).await.send();
        for_direct.woken().await;
    };
    tokio::select! {
        () = waiting.relay_finishes() => unreachable!(),
        woken = timeout(PATIENCE, waits) => woken.unwrap(),
    }
}
