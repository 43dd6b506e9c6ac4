//! Claims, leases, fencing, retries and deadlines.

use std::time::Duration;

use stackhand_ledger::{Claim, Event, Phase, Room, SendResult, Wait};
use stackhand_protocol::{Outcome, Timestamp};
use stackhand_store::ledger::{Lane, Ledger};

use super::{HOUR, Job, QUEUE, built, in_progress, on_each_ledger};
use crate::support::eventually;

on_each_ledger!(
    a_claim_holds_its_request_against_others,
    an_unknown_request_leaves_no_trace,
    a_worker_that_was_overtaken_cannot_record_or_renew,
    a_renewal_keeps_a_lease_alive,
    every_event_is_safe_to_repeat,
    a_bid_repeated_past_the_deadline_does_not_run,
    a_retry_is_counted_and_ends_at_the_limit,
    a_call_that_is_handed_back_costs_no_attempt,
    a_call_that_is_postponed_keeps_its_number,
    a_request_that_kills_workers_is_isolated_and_then_given_up,
    a_request_without_a_slot_is_due_only_for_workers_that_can_run_it,
    a_request_past_its_deadline_does_not_run,
    any_worker_answers_for_a_silent_one_at_the_deadline,
    a_callback_waits_for_its_delay,
    case_16_one_deadline_spans_all_polls_and_redeliveries,
    only_the_running_claim_sets_the_last_output,
    a_lapsed_lease_stands_while_takeovers_are_held,
    what_a_lost_attempt_built_is_named_if_the_next_one_fails,
    only_a_process_that_died_makes_the_next_call_run_alone,
);

async fn a_claim_holds_its_request_against_others(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    let grant = job.admit().await.run();
    assert_eq!((grant.is_new, grant.attempt), (true, 1));
    assert!(grant.time_left < HOUR);
    assert_eq!(job.rival().resume().await.wait(), None);
    assert!(!job.is_due_to_run().await);
    assert_eq!(ledger.body(job.key()).await.unwrap(), Some(job.arrival.body.clone()));
    assert_eq!(ledger.nearest_deadline().await.unwrap(), Some(job.arrival.sent_at.unwrap() + HOUR));
    assert_eq!(job.finish(built("db-1")).await.send().reply.physical_id(), "db-1");
    assert_eq!(ledger.nearest_deadline().await.unwrap(), None);
}

async fn a_call_that_is_postponed_keeps_its_number(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.admit().await.run();
    assert_eq!(job.tell(Event::Postpone(job.claim.clone())).await.wait(), Some(Wait::Slot));
    let rival = job.rival();
    assert_eq!(rival.resume_when_due_to_run().await.run().attempt, 1);
    assert_eq!(job.tell(Event::Postpone(job.claim.clone())).await.kind(), "Overruled");
    rival.finish(built("db-1")).await.send();
}

async fn an_unknown_request_leaves_no_trace(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    assert_eq!(job.resume().await.kind(), "Unknown");
    assert_eq!(job.finish(built("db-1")).await.kind(), "Unknown");
    assert!(ledger.entry(job.key()).await.unwrap().is_none());
    assert!(job.admit().await.run().is_new);
}

async fn a_worker_that_was_overtaken_cannot_record_or_renew(ledger: &Ledger) {
    let paused = Job::create(ledger, "r1").short_lived();
    paused.admit().await.run();
    let successor = paused.rival();
    let grant = successor.resume_when_due_to_run().await.run();
    assert_eq!((grant.is_new, grant.attempt), (false, 2));
    assert_eq!(paused.tell(Event::Renew(paused.claim.clone())).await.kind(), "Overruled");
    assert_eq!(paused.finish(built("stale")).await.kind(), "Overruled");
    successor.finish(built("fresh")).await.send();
    assert_eq!(paused.finish(built("stale")).await.kind(), "Overruled");
    assert_eq!(paused.entry().await.reply.unwrap().physical_id(), "fresh");
}

async fn a_renewal_keeps_a_lease_alive(ledger: &Ledger) {
    let job = Job::create(ledger, "r1").short_lived();
    job.admit().await.run();
    eventually("the lease to end", async || job.is_due_to_run().await.then_some(())).await;
    let before = Timestamp::now();
    assert_eq!(job.tell(Event::Renew(Claim { lease: HOUR, ..job.claim.clone() })).await.kind(), "Noted");
    let Phase::Running(lease) = job.entry().await.phase else { panic!("not running") };
    assert!((before + HOUR..=Timestamp::now() + HOUR).contains(&lease.until));
    assert!(!job.is_due_to_run().await);
    assert_eq!(job.rival().resume().await.wait(), None);
}

async fn every_event_is_safe_to_repeat(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.admit().await.run();
    assert_eq!(job.admit().await.run().attempt, 1);
    let (first, again) = (job.finish(built("db-1")).await.send(), job.finish(built("db-1")).await.send());
    assert_eq!((first.is_new, again.is_new), (true, false));
    assert!(first.reply == again.reply && first.urls == again.urls);
    job.report(&first, SendResult::Delivered).await.finished();
    job.report(&first, SendResult::Delivered).await;
    assert_eq!(job.entry().await.phase, Phase::Finished);
}

async fn a_bid_repeated_past_the_deadline_does_not_run(ledger: &Ledger) {
    let job = Job::create(ledger, "r1").with_timeout(1);
    job.admit().await.run();
    tokio::time::sleep(Duration::from_secs(1)).await;
    job.admit().await.failure("could not reach the store");
}

async fn a_retry_is_counted_and_ends_at_the_limit(ledger: &Ledger) {
    let mut job = Job::create(ledger, "r1");
    job.admit().await.run();
    for attempt in 2..=3 {
        assert_eq!(job.finish(Outcome::retry("busy")).await.wait(), Some(Wait::Retry));
        assert_eq!(job.finish(Outcome::retry("busy")).await.kind(), "Overruled");
        job = job.rival();
        assert_eq!(job.resume_when_due_to_run().await.run().attempt, attempt);
    }
    let outgoing =
        job.finish(Outcome::retry("busy")).await.failure("After 3 attempts (worker.max_attempts): busy");
    assert_eq!(outgoing.dead_letter, None);
}

async fn a_call_that_is_handed_back_costs_no_attempt(ledger: &Ledger) {
    let mut job = Job::create(ledger, "r1");
    job.admit().await.run();
    for _ in 0..2 * job.claim.max_attempts {
        job.tell(Event::HandBack(job.claim.clone(), "the worker was stopped")).await.wait();
        job = job.rival();
        job.resume_when_due_to_run().await.run();
    }
    assert_eq!(job.finish(Outcome::retry("busy")).await.wait(), Some(Wait::Retry));
}

async fn a_request_that_kills_workers_is_isolated_and_then_given_up(ledger: &Ledger) {
    let job = Job::create(ledger, "r1").short_lived();
    job.admit().await.run();
    let mut crowded = job.rival().short_lived();
    crowded.claim.room = Room::Slot;
    crowded.resume_when_due_to_run().await.run();
    assert_eq!(crowded.rival().resume_when_due_to_run().await.wait(), Some(Wait::Isolation));
    assert_eq!(job.rival().short_lived().resume().await.run().attempt, 3);
    let outgoing =
        job.rival().short_lived().resume_when_due_to_run().await.failure("Gave up after 3 attempts");
    assert!(outgoing.dead_letter.is_some());
    // That worker dies too, before it has filed the dead letter.
    assert_eq!(job.rival().resume_when_due_to_answer(QUEUE).await.send().dead_letter, outgoing.dead_letter);
}

async fn a_request_without_a_slot_is_due_only_for_workers_that_can_run_it(ledger: &Ledger) {
    let mut full = Job::create(ledger, "r1");
    full.claim.room = Room::None;
    assert_eq!(full.admit().await.wait(), Some(Wait::Slot));
    assert!(full.is_due_to_run().await);
    assert_eq!(ledger.backlog(&["queue:other".into()], 100).await.unwrap(), []);
    let other_handler = Lane { queue: QUEUE.into(), address: "Custom::Other".into(), weight: 0 };
    assert_eq!(ledger.reserve_to_run(&other_handler, 100, Duration::ZERO).await.unwrap(), []);
    assert!(!full.is_due_to_answer(QUEUE).await);
    assert_eq!(Job::create(ledger, "r1").resume().await.run().attempt, 1);
}

async fn a_request_past_its_deadline_does_not_run(ledger: &Ledger) {
    let job = Job::create(ledger, "r1").sent_at(Timestamp::now() - 2 * HOUR);
    job.admit().await.failure("waited in its queue");
    assert_eq!(job.entry().await.attempt, 0);
}

async fn any_worker_answers_for_a_silent_one_at_the_deadline(ledger: &Ledger) {
    let silent = Job::create(ledger, "r1").with_timeout(1);
    silent.admit().await.run();
    let outgoing =
        silent.rival().resume_when_due_to_answer("queue:other").await.failure("worker-1 held the request");
    assert_eq!(outgoing.urls, std::slice::from_ref(&silent.arrival.url));
    assert_eq!(silent.finish(built("late")).await.kind(), "Overruled");
}

async fn a_callback_waits_for_its_delay(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.admit().await.run();
    assert_eq!(job.finish(in_progress(1, HOUR / 2)).await.wait(), Some(Wait::Callback));
    assert!(!job.is_due_to_run().await);
    assert_eq!(job.rival().admit().await.wait(), Some(Wait::Callback));
}

async fn case_16_one_deadline_spans_all_polls_and_redeliveries(ledger: &Ledger) {
    let mut job = Job::create(ledger, "r1").with_timeout(5);
    job.admit().await.run();
    let deadline = job.entry().await.deadline;
    job.finish(in_progress(1, Duration::ZERO)).await.wait();
    job = job.rival().sent_at(Timestamp::now() + HOUR);
    let grant = job.admit().await.run();
    assert_eq!((grant.attempt, &grant.context.unwrap()["Step"]), (1, &1.into()));
    job.finish(in_progress(2, HOUR)).await.wait();
    let outgoing = job.rival().resume_when_due_to_answer(QUEUE).await.failure("still answered IN_PROGRESS");
    assert_eq!((outgoing.deadline, outgoing.reply.physical_id()), (deadline, "half-1"));
}

async fn only_the_running_claim_sets_the_last_output(ledger: &Ledger) {
    let saying = |job: &Job, text: &str| Claim { output: Some(text.into()), ..job.claim.clone() };
    let mut job = Job::create(ledger, "r1");
    job.admit().await.run();
    job.tell(Event::Renew(saying(&job, "working"))).await;
    job.tell(Event::Renew(job.claim.clone())).await;
    job.tell(Event::Renew(saying(&job.rival(), "stale"))).await;
    assert_eq!(job.entry().await.output.as_deref(), Some("working"));
    job.claim = saying(&job, "done");
    job.finish(built("db-1")).await.send();
    assert_eq!(job.entry().await.output.as_deref(), Some("done"));
}

async fn a_lapsed_lease_stands_while_takeovers_are_held(ledger: &Ledger) {
    let job = Job::create(ledger, "r1").short_lived();
    job.admit().await.run();
    let mut sweeper = job.rival();
    sweeper.claim.may_take_over = false;
    assert_eq!(sweeper.resume_when_due_to_run().await.wait(), None);
    assert_eq!(job.finish(built("db-1")).await.send().reply.physical_id(), "db-1");
}

async fn what_a_lost_attempt_built_is_named_if_the_next_one_fails(ledger: &Ledger) {
    let lost = Job::create(ledger, "r1").short_lived();
    lost.admit().await.run();
    let next = lost.rival();
    next.resume_when_due_to_run().await.run();
    assert_eq!(lost.finish(built("db-1")).await.kind(), "Overruled");
    let outgoing = next.finish(Outcome::failed("it exists already")).await.failure("exists already");
    assert_eq!(outgoing.reply.physical_id(), "db-1");
}

async fn only_a_process_that_died_makes_the_next_call_run_alone(ledger: &Ledger) {
    let mut job = Job::create(ledger, "r1");
    job.claim.max_attempts = 10;
    job.admit().await.run();
    job.tell(Event::HandBack(job.claim.clone(), "the worker was stopped")).await.wait();
    job = job.rival().short_lived();
    assert!(!job.resume_when_due_to_run().await.run().needs_own_process, "after a hand-back");
    job = job.rival();
    assert!(!job.resume_when_due_to_run().await.run().needs_own_process, "after its worker died");
    job.finish(Outcome::retry("busy")).await.wait();
    job = job.rival();
    assert!(!job.resume_when_due_to_run().await.run().needs_own_process, "after a retry");
    job.claim.process_died = true;
    job.finish(Outcome::retry("The handler exited")).await.wait();
    assert!(job.rival().resume_when_due_to_run().await.run().needs_own_process);
}
