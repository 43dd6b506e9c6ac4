//! One request at a time a resource, and which id a Delete gets.

use std::time::Duration;

use stackhand_ledger::{Event, Wait};
use stackhand_protocol::RequestType::{Delete, Update};
use stackhand_protocol::{Outcome, Status, Subject, Timestamp};
use stackhand_store::ledger::Ledger;

use super::{HOUR, Job, built, in_progress, on_each_ledger};
use crate::support::subject;

on_each_ledger!(
    requests_take_turns_in_the_order_of_sending,
    other_resources_do_not_wait,
    a_request_keeps_its_turn_between_calls,
    a_redelivered_create_keeps_its_turn_while_it_waits,
    a_create_that_its_delete_overtook_does_not_run,
    a_delete_that_ran_but_was_never_answered_still_stops_its_create,
    an_update_that_a_later_request_overtook_does_not_run,
    an_update_of_unknown_age_supersedes_nothing,
    an_overruled_attempt_holds_the_resource_until_it_stops,
    a_late_rescue_does_not_free_a_resource_that_another_attempt_holds,
    the_delete_of_a_create_that_built_nothing_needs_no_handler,
    case_13_the_delete_of_a_half_built_resource_reaches_the_handler,
    case_17_a_delete_sent_during_its_create_waits_and_gets_the_real_id,
    case_17_any_other_delete_keeps_its_own_id,
);

fn ago(seconds: u64) -> Timestamp {
    Timestamp::now() - Duration::from_secs(seconds)
}

async fn requests_take_turns_in_the_order_of_sending(ledger: &Ledger) {
    let [first, second, third] =
        [3, 2, 1].map(|age| Job::change(ledger, Update, &format!("r{age}"), "db-1").sent_at(ago(age)));
    first.admit().await.run();
    assert_eq!(third.admit().await.wait(), Some(Wait::Turn));
    assert_eq!(second.admit().await.wait(), Some(Wait::Turn));
    first.finish(Outcome::done()).await.send();
    ledger.woken().await;
    assert_eq!(third.resume().await.wait(), Some(Wait::Turn));
    second.resume_when_due_to_run().await.run();
    second.finish(Outcome::done()).await.send();
    third.resume_when_due_to_run().await.run();
}

async fn other_resources_do_not_wait(ledger: &Ledger) {
    Job::create(ledger, "r1").admit().await.run();
    Job::new(ledger, Subject { logical_id: "Other".into(), ..subject("r2") }).admit().await.run();
    Job::new(ledger, Subject { stack_id: "stack-2".into(), ..subject("r1") }).admit().await.run();
}

async fn a_request_keeps_its_turn_between_calls(ledger: &Ledger) {
    let create = Job::create(ledger, "create");
    create.admit().await.run();
    create.finish(in_progress(1, HOUR / 2)).await.wait();
    assert_eq!(Job::change(ledger, Delete, "delete", "x").admit().await.wait(), Some(Wait::Turn));
}

async fn a_redelivered_create_keeps_its_turn_while_it_waits(ledger: &Ledger) {
    let mut create = Job::create(ledger, "create");
    create.arrival.lost_before = 1;
    assert_eq!(create.admit().await.wait(), Some(Wait::Retry));
    assert_eq!(Job::change(ledger, Delete, "delete", "x").admit().await.wait(), Some(Wait::Turn));
    assert_eq!(create.resume_when_due_to_run().await.run().attempt, 2);
}

async fn a_create_that_its_delete_overtook_does_not_run(ledger: &Ledger) {
    Job::change(ledger, Delete, "delete", "x").sent_at(ago(5)).complete(Outcome::done()).await;
    Job::create(ledger, "early").sent_at(ago(10)).admit().await.failure("a later Delete");
    Job::create(ledger, "anew").admit().await.run();
}

async fn a_delete_that_ran_but_was_never_answered_still_stops_its_create(ledger: &Ledger) {
    Job::change(ledger, Delete, "delete", "x").with_timeout(1).admit().await.run();
    tokio::time::sleep(Duration::from_secs(1)).await;
    Job::create(ledger, "early").sent_at(ago(600)).admit().await.failure("a later Delete");
}

async fn an_update_that_a_later_request_overtook_does_not_run(ledger: &Ledger) {
    let update = |id, age| Job::change(ledger, Update, id, "db-1").sent_at(ago(age));
    update("newer", 20).complete(Outcome::done()).await;
    update("older", 30).admit().await.failure("Not run: a later Update");
    update("newest", 15).complete(Outcome::done()).await;
    Job::change(ledger, Delete, "delete", "db-1").sent_at(ago(5)).complete(Outcome::done()).await;
    update("before the Delete", 10).admit().await.failure("Not run: a later Delete");
    update("after the Delete", 1).admit().await.run();
}

async fn an_update_of_unknown_age_supersedes_nothing(ledger: &Ledger) {
    Job::change(ledger, Update, "undated", "db-1").with_timeout(3600).complete(Outcome::done()).await;
    Job::change(ledger, Update, "dated", "db-1").sent_at(ago(30)).admit().await.run();
}

async fn an_overruled_attempt_holds_the_resource_until_it_stops(ledger: &Ledger) {
    let [running, next] = ["r1", "r2"].map(|id| Job::change(ledger, Update, id, "db-1"));
    running.admit().await.run();
    assert_eq!(running.fail_by_operator().await.kind(), "Noted");
    assert_eq!(next.admit().await.wait(), Some(Wait::Turn));
    assert_eq!(running.tell(Event::Renew(running.claim.clone())).await.kind(), "Overruled");
    running.tell(Event::HandBack(running.claim.clone(), "overruled")).await;
    next.resume_when_due_to_run().await.run();
}

async fn a_late_rescue_does_not_free_a_resource_that_another_attempt_holds(ledger: &Ledger) {
    let [forgotten, running, next] = ["r1", "r2", "r3"].map(|id| Job::change(ledger, Update, id, "db-1"));
    let forgotten = forgotten.with_timeout(1).short_lived();
    forgotten.admit().await.run();
    tokio::time::sleep(Duration::from_secs(1)).await;
    running.admit().await.run();
    running.fail_by_operator().await;
    forgotten.rival().resume().await.failure("gave no sign");
    assert_eq!(next.admit().await.wait(), Some(Wait::Turn));
}

async fn the_delete_of_a_create_that_built_nothing_needs_no_handler(ledger: &Ledger) {
    let failed = Job::create(ledger, "create").complete(Outcome::failed("no")).await;
    let outgoing = Job::change(ledger, Delete, "delete", failed.reply.physical_id()).admit().await.send();
    assert_eq!(outgoing.reply.status(), Status::Success);
}

async fn case_13_the_delete_of_a_half_built_resource_reaches_the_handler(ledger: &Ledger) {
    let half_built =
        Outcome::Failed { reason: "no".into(), physical_id: Some("part-1".into()), retry: false };
    assert_eq!(Job::create(ledger, "create").complete(half_built).await.reply.physical_id(), "part-1");
    let grant = Job::change(ledger, Delete, "delete", "part-1").admit().await.run();
    assert_eq!(grant.physical_id.as_deref(), Some("part-1"));
}

async fn case_17_a_delete_sent_during_its_create_waits_and_gets_the_real_id(ledger: &Ledger) {
    let create = Job::create(ledger, "create").sent_at(ago(2));
    let delete = Job::change(ledger, Delete, "delete", "invented").sent_at(ago(1));
    create.admit().await.run();
    assert_eq!(delete.admit().await.wait(), Some(Wait::Turn));
    create.finish(built("real")).await.send();
    assert_eq!(delete.resume_when_due_to_run().await.run().physical_id.as_deref(), Some("real"));
    assert_eq!(delete.finish(Outcome::done()).await.send().reply.physical_id(), "invented");
    assert!(ledger.outputs("stack-1", "Thing").await.unwrap().is_none());
}

async fn case_17_any_other_delete_keeps_its_own_id(ledger: &Ledger) {
    let live_id = async || ledger.outputs("stack-1", "Thing").await.unwrap().unwrap().physical_id;
    Job::create(ledger, "create").sent_at(ago(5)).complete(built("new")).await;
    for (request_id, sent_at) in [("before", ago(10)), ("after", Timestamp::now())] {
        let delete = Job::change(ledger, Delete, request_id, "old").sent_at(sent_at);
        let grant = delete.admit().await.run();
        assert_eq!(grant.physical_id.as_deref(), Some("old"), "{request_id}");
        assert_eq!(grant.previous.unwrap().physical_id, "new");
        delete.finish(Outcome::done()).await.send();
        assert_eq!(live_id().await, "new");
    }
}
