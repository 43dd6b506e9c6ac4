//! One outcome a request, at every URL that asked for it.

use std::time::Duration;

use stackhand_ledger::{Event, SendResult};
use stackhand_protocol::{Deadline, Outcome, Status, Timestamp};
use stackhand_store::ledger::Ledger;

use super::{HOUR, Job, QUEUE, built, on_each_ledger, url};

on_each_ledger!(
    case_18_a_duplicate_joins_the_attempt_and_both_urls_get_the_reply,
    a_duplicate_that_comes_while_the_reply_is_on_its_way_gets_it_too,
    a_late_duplicate_gets_the_recorded_reply_at_its_own_url,
    a_failure_is_replayed_only_until_its_deadline,
    a_success_is_replayed_after_its_deadline,
    another_worker_sends_the_reply_of_one_that_died,
    a_failed_send_is_tried_again_without_the_handler,
    a_refused_reply_is_kept_for_resending,
    an_operator_can_fail_a_request_that_no_worker_has_seen,
    an_operator_cannot_change_an_outcome,
);

fn duplicate(job: &Job) -> Job {
    let mut duplicate = job.rival();
    duplicate.arrival.url = url("second");
    duplicate
}

async fn case_18_a_duplicate_joins_the_attempt_and_both_urls_get_the_reply(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.admit().await.run();
    assert_eq!(duplicate(&job).admit().await.wait(), None);
    assert_eq!(job.rival().admit().await.wait(), None);
    assert_eq!(job.finish(built("db-1")).await.send().urls, [url("r1"), url("second")]);
    assert_eq!(job.entry().await.attempt, 1);
}

async fn a_duplicate_that_comes_while_the_reply_is_on_its_way_gets_it_too(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.admit().await.run();
    let first = job.finish(built("db-1")).await.send();
    assert_eq!(duplicate(&job).admit().await.wait(), None);
    let second = job.report(&first, SendResult::Delivered).await.send();
    assert_eq!(second.urls, [url("second")]);
    assert_eq!(job.report(&second, SendResult::Delivered).await.finished(), None);
    assert_eq!(ledger.released(job.key()).await, None);
}

async fn a_late_duplicate_gets_the_recorded_reply_at_its_own_url(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    let first = job.complete(built("db-1")).await;
    let replay = duplicate(&job).admit().await.send();
    assert!(replay.reply == first.reply && !replay.is_new);
    assert_eq!(replay.urls, [url("second")]);
}

async fn a_failure_is_replayed_only_until_its_deadline(ledger: &Ledger) {
    let failed = Job::create(ledger, "r1");
    failed.complete(Outcome::failed("no")).await;
    Job::create(ledger, "r1").admit().await.failure("no");

    let expired = Job::create(ledger, "r2").sent_at(Timestamp::now() - 2 * HOUR);
    expired.admit().await.failure("deadline");
    expired.rival().admit().await.failure("deadline");
    let mut retried = Job::create(ledger, "r2");
    retried.arrival.body = "the second body".into();
    assert_eq!(retried.admit().await.run().attempt, 1);
    assert_eq!(ledger.body(retried.key()).await.unwrap().unwrap(), "the second body");
}

async fn a_success_is_replayed_after_its_deadline(ledger: &Ledger) {
    Job::create(ledger, "r1").with_timeout(1).complete(built("db-1")).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    assert_eq!(Job::create(ledger, "r1").admit().await.send().reply.physical_id(), "db-1");
}

async fn another_worker_sends_the_reply_of_one_that_died(ledger: &Ledger) {
    let job = Job::create(ledger, "r1").short_lived();
    job.admit().await.run();
    let recorded = job.finish(built("db-1")).await.send();
    let resent = job.rival().resume_when_due_to_answer(QUEUE).await.send();
    assert!(resent.reply == recorded.reply && resent.urls == recorded.urls);
}

async fn a_failed_send_is_tried_again_without_the_handler(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.admit().await.run();
    let outgoing = job.finish(built("db-1")).await.send();
    assert_eq!(job.report(&outgoing, SendResult::Failed("503".into())).await.wait(), None);
    assert!(!job.is_due_to_run().await);
    assert_eq!(job.rival().resume_when_due_to_answer(QUEUE).await.send().urls, [url("r1")]);
}

async fn a_refused_reply_is_kept_for_resending(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    let resend = async || job.tell(Event::Resend { by: "operator".into() }).await.kind();
    job.admit().await.run();
    assert_eq!(resend().await, "Overruled");
    let outgoing = job.finish(built("db-1")).await.send();
    assert_eq!(
        job.report(&outgoing, SendResult::Refused("403".into())).await.finished().as_deref(),
        Some("403")
    );
    assert_eq!(resend().await, "Noted");
    let again = job.resume_when_due_to_answer(QUEUE).await.send();
    assert!(again.reply == outgoing.reply);
    assert_eq!(job.report(&again, SendResult::Delivered).await.finished(), None);
}

async fn an_operator_can_fail_a_request_that_no_worker_has_seen(ledger: &Ledger) {
    let (job, now) = (Job::create(ledger, "r1"), Timestamp::now());
    let unseen = Some(Box::new((job.arrival.subject.clone(), Deadline::stated(now, now + HOUR))));
    job.tell(Event::Fail { by: "operator".into(), reason: "stopped by hand".into(), unseen }).await;
    assert_eq!(job.admit().await.failure("stopped by hand").urls, [url("r1")]);
}

async fn an_operator_cannot_change_an_outcome(ledger: &Ledger) {
    let job = Job::create(ledger, "r1");
    job.complete(built("db-1")).await;
    assert_eq!(job.fail_by_operator().await.kind(), "Overruled");
    assert_eq!(job.entry().await.reply.unwrap().status(), Status::Success);
}
