//! Attempts, deadlines, duplicates and the order of a resource's requests, with each kind of ledger.

use std::time::Duration;

use serde_json::{Value, json};
use stackhand_protocol::Timestamp;

use crate::support::{Pool, Respond, assert_has, is_alive, merged, returning, until};

/// Runs each test once with the ledger in memory, and once with it in PostgreSQL.
macro_rules! with_each_ledger {
    ($($test:ident)*) => {
        mod in_memory {
            $(#[tokio::test] async fn $test() { super::$test(super::Pool::without_store().await).await })*
        }
        mod in_postgres {
            $(#[tokio::test] async fn $test() { super::$test(super::Pool::with_store().await).await })*
        }
    };
}

with_each_ledger! {
    case_10_a_handler_that_cannot_load_or_is_missing_fails_with_the_cause
    case_11_a_hung_handler_loses_its_whole_process_group
    case_12_the_delete_after_a_failed_create_skips_the_handler
    case_13_the_delete_of_something_half_built_reaches_the_handler
    case_16_one_deadline_spans_all_polls_and_redeliveries
    case_17_a_delete_that_overtakes_its_create_waits_and_gets_the_real_id
    case_18_the_same_request_twice_runs_once_and_answers_both
    a_delete_gets_the_real_id_of_a_create_whose_reply_never_arrived
    a_create_older_than_a_handled_delete_is_not_run
    requests_of_a_resource_that_are_fetched_together_run_in_the_order_of_their_queue
    a_request_past_its_deadline_on_arrival_is_not_run
    a_request_that_expires_waiting_for_its_resource_is_failed
    a_failure_is_replayed_until_its_deadline_and_run_afresh_after
    retries_go_on_until_success_or_the_attempt_limit
    in_progress_frees_the_slot
    a_quick_handler_that_turns_slow_keeps_its_limit_and_starves_nobody
    a_full_handler_does_not_starve_the_others
}

fn exec(resource_type: &str, script: &str) -> String {
    format!("[[handler]]\ntype = '{resource_type}'\nkind = 'exec'\ncommand = ['sh', '-c', '''{script}''']\n")
}

async fn publish_with(pool: &Pool, request: &Value, attribute: &str, time: Timestamp) {
    pool.broker
        .publish_bytes(request.to_string().as_bytes(), &[(attribute, time.as_millis().to_string())])
        .await
        .unwrap();
}

async fn case_10_a_handler_that_cannot_load_or_is_missing_fails_with_the_cause(pool: Pool) {
    let absent = "[[handler]]\ntype = 'Custom::Absent'\nkind = 'exec'\ncommand = ['./no-such-program']\n";
    let _worker =
        pool.worker(&(exec("Custom::Import", "python3 -c \"import no_such_module\"") + absent)).await;
    for (changes, cause) in [
        (json!({"ResourceType": "Custom::Import"}), "No module named 'no_such_module'"),
        (json!({"ResourceType": "Custom::Absent"}), "no-such-program"),
        (json!({"ResourceType": "Custom::Unknown"}), "No handler matches Custom::Unknown"),
        (json!({"ResourceProperties": {"Panic": "out of range"}}), "The handler panicked: out of range"),
    ] {
        // Its deadline is an hour away, so only a prompt failure arrives within the test.
        let reply = pool.ask(&pool.engine.cloudformation(changes)).await;
        assert_eq!(reply["Status"], "FAILED");
        assert_has(&reply["Reason"], cause);
    }
}

async fn case_11_a_hung_handler_loses_its_whole_process_group(pool: Pool) {
    let hang = "sleep 999 & echo $! > child; wait";
    let _worker = pool
        .worker(&(exec("Custom::Limited", hang) + "timeout = '2s'\n" + &exec("Custom::Free", hang)))
        .await;
    for (changes, cause) in [
        (json!({"ResourceType": "Custom::Limited"}), "timed out after 2s"),
        (
            json!({"ResourceType": "Custom::Free", "ResourceProperties": {"ServiceTimeout": "3"}}),
            "deadline of 3s ran out",
        ),
    ] {
        pool.sandbox.write("child", "");
        assert_has(&pool.ask(&pool.engine.cloudformation(changes)).await["Reason"], cause);
        let child = pool.sandbox.read("child");
        assert!(!child.is_empty());
        until("the grandchild to end", async || !is_alive(&child)).await;
    }
}

async fn case_12_the_delete_after_a_failed_create_skips_the_handler(pool: Pool) {
    let config = exec("Custom::Broken", "echo call >> calls; exit 1");
    let mut worker = pool.worker(&config).await;
    let create = pool.engine.ros(json!({"ResourceType": "Custom::Broken"}));
    let failed = pool.ask(&create).await;
    assert_eq!(failed["Status"], "FAILED");
    // ROS may leave the id out, and then the ledger knows.
    assert_eq!(
        pool.ask(&pool.engine.after(&create, json!({"RequestType": "Delete"}))).await["Status"],
        "SUCCESS"
    );

    worker.signal(rustix::process::Signal::TERM);
    worker.exit().await;
    let _another = pool.worker(&config).await;
    let delete = json!({"RequestType": "Delete", "PhysicalResourceId": failed["PhysicalResourceId"]});
    assert_eq!(pool.ask(&pool.engine.after(&create, delete)).await["Status"], "SUCCESS");
    assert_eq!(pool.sandbox.read("calls"), "call\n");
}

async fn case_13_the_delete_of_something_half_built_reaches_the_handler(pool: Pool) {
    let _worker = pool.worker("").await;
    let create =
        pool.engine.cloudformation(returning(json!({"Status": "FAILED", "PhysicalResourceId": "part-1"})));
    assert_eq!(pool.ask(&create).await["PhysicalResourceId"], "part-1");
    let delete = json!({"RequestType": "Delete", "PhysicalResourceId": "part-1", "ResourceProperties": pool.sandbox.journalled(json!({}))});
    assert_eq!(pool.ask(&pool.engine.after(&create, delete)).await["Status"], "SUCCESS");
    assert_eq!(pool.sandbox.journal("end")[0]["PhysicalResourceId"], "part-1");
}

async fn case_16_one_deadline_spans_all_polls_and_redeliveries(pool: Pool) {
    let _worker = pool.worker("").await;
    let properties = pool.sandbox.journalled(json!({"Polls": 1_000_000, "ServiceTimeout": 5}));
    let request = pool.engine.cloudformation(json!({"ResourceProperties": properties}));
    pool.broker.publish(&request).await;
    pool.sandbox.until_started(2).await;
    // A copy that claims a later deadline must not move the first one.
    publish_with(&pool, &request, "stackhand-deadline", Timestamp::now() + Duration::from_secs(3000)).await;
    assert_has(&pool.engine.reply(&request).await["Reason"], "deadline of 5s ran out");
    let starts = pool.sandbox.journal("start");
    let micros = |call: &Value| call["Micros"].as_u64().unwrap();
    assert!(
        micros(starts.last().unwrap()) - micros(&starts[0]) < 5_000_000,
        "no call starts past the deadline"
    );
    assert!(starts.iter().all(|call| call["Attempt"] == 1));
}

async fn case_17_a_delete_that_overtakes_its_create_waits_and_gets_the_real_id(pool: Pool) {
    let _worker = pool.worker("concurrency = 2").await;
    let slow = merged(pool.sandbox.gated(), json!({"Results": [{"PhysicalResourceId": "real"}]}));
    let create = pool.engine.cloudformation(json!({"ResourceProperties": slow}));
    let delete = |id| {
        let properties = pool.sandbox.journalled(json!({}));
        pool.engine.after(
            &create,
            json!({"RequestType": "Delete", "PhysicalResourceId": id, "ResourceProperties": properties}),
        )
    };
    pool.broker.publish(&create).await;
    pool.sandbox.until_started(1).await;
    let early = delete("invented");
    pool.broker.publish(&early).await;
    // Of two slots the Create holds one, so this passes only if the waiting Delete holds none.
    assert_eq!(pool.ask(&pool.engine.ros(json!({}))).await["Status"], "SUCCESS");
    assert_eq!(pool.sandbox.journal("start").len(), 1);

    pool.sandbox.open_gate();
    assert_eq!(pool.engine.reply(&early).await["PhysicalResourceId"], "invented");
    pool.ask(&delete("old-half")).await;
    let ids: Vec<_> =
        pool.sandbox.journal("start").iter().map(|call| call["PhysicalResourceId"].clone()).collect();
    assert_eq!(ids, [json!(null), json!("real"), json!("old-half")]);
}

async fn case_18_the_same_request_twice_runs_once_and_answers_both(pool: Pool) {
    let _first = pool.worker("").await;
    let _second = if pool.database.is_some() { Some(pool.worker("").await) } else { None };
    let request = pool.engine.cloudformation(json!({"ResourceProperties": pool.sandbox.gated()}));
    let copy = || merged(request.clone(), json!({"ResponseURL": pool.engine.new_url("cfn")}));
    let (twin, latecomer) = (copy(), copy());
    tokio::join!(pool.broker.publish(&request), pool.broker.publish(&twin));
    pool.sandbox.until_started(1).await;
    pool.sandbox.open_gate();
    let reply = pool.engine.reply(&request).await;
    assert_eq!(pool.engine.reply(&twin).await, reply);
    assert_eq!(pool.ask(&latecomer).await, reply);
    let calls = pool.sandbox.journal("start");
    assert_eq!(calls.len(), 1, "{calls:?}");
}

async fn requests_of_a_resource_that_are_fetched_together_run_in_the_order_of_their_queue(pool: Pool) {
    pool.broker.declare().await;
    let create = pool.engine.ros(json!({}));
    let update = json!({
        "RequestType": "Update",
        "PhysicalResourceId": "thing",
        "ResourceProperties": pool.sandbox.journalled(json!({})),
    });
    let updates: Vec<_> = (0..40).map(|_| pool.engine.after(&create, update.clone())).collect();
    for update in &updates {
        pool.broker.publish(update).await;
    }
    let _worker = pool.worker("").await;
    for update in &updates {
        assert_eq!(pool.engine.reply(update).await["Status"], "SUCCESS");
    }
    let ids = |all: &[Value]| all.iter().map(|one| one["RequestId"].clone()).collect::<Vec<_>>();
    assert_eq!(ids(&pool.sandbox.journal("start")), ids(&updates));
}

async fn a_create_older_than_a_handled_delete_is_not_run(pool: Pool) {
    let _worker = pool.worker("").await;
    let create =
        pool.engine.cloudformation(json!({"ResourceProperties": pool.sandbox.journalled(json!({}))}));
    pool.ask(&pool.engine.after(&create, json!({"RequestType": "Delete", "PhysicalResourceId": "x"}))).await;
    publish_with(&pool, &create, "stackhand-sent-at", Timestamp::now() - Duration::from_secs(600)).await;
    assert_has(&pool.engine.reply(&create).await["Reason"], "a later Delete");
    assert_eq!(pool.ask(&pool.engine.after(&create, json!({}))).await["Status"], "SUCCESS");
    let types: Vec<_> =
        pool.sandbox.journal("start").iter().map(|call| call["RequestType"].clone()).collect();
    assert_eq!(types, ["Delete", "Create"]);
}

async fn a_request_past_its_deadline_on_arrival_is_not_run(pool: Pool) {
    let _worker = pool.worker("").await;
    let request = pool.engine.ros(json!({"ResourceProperties": pool.sandbox.journalled(json!({}))}));
    publish_with(&pool, &request, "stackhand-sent-at", Timestamp::now() - Duration::from_secs(61)).await;
    let reply = pool.engine.reply(&request).await;
    assert_has(&reply["Reason"], "so it was not run");
    assert_has(&reply["Reason"], "set `deadline` in the [[handler]] or in worker.queues");
    assert!(pool.sandbox.journal("start").is_empty());
}

async fn a_request_that_expires_waiting_for_its_resource_is_failed(pool: Pool) {
    let _worker = pool.worker("").await;
    let create = pool.engine.cloudformation(json!({"ResourceProperties": pool.sandbox.gated()}));
    pool.broker.publish(&create).await;
    pool.sandbox.until_started(1).await;
    let update = json!({"RequestType": "Update", "PhysicalResourceId": "x", "ResourceProperties": {"ServiceTimeout": 3}});
    let reply = pool.ask(&pool.engine.after(&create, update)).await;
    assert_has(&reply["Reason"], "while an earlier request of the same resource was unfinished");
}

async fn a_failure_is_replayed_until_its_deadline_and_run_afresh_after(pool: Pool) {
    let _worker = pool.worker("").await;
    let failing = pool.sandbox.journalled(json!({"Results": [{"Status": "FAILED", "Reason": "not yet"}]}));
    let request = pool.engine.cloudformation(json!({"ResourceProperties": failing}));
    let mended = || {
        merged(request.clone(), json!({"ResponseURL": pool.engine.new_url("cfn"), "ResourceProperties": {}}))
    };
    let deadline = Timestamp::now() + Duration::from_secs(8);
    publish_with(&pool, &request, "stackhand-deadline", deadline).await;
    let failed = pool.engine.reply(&request).await;
    assert_eq!(pool.ask(&mended()).await, failed);
    until("the deadline", async || Timestamp::now() > deadline).await;
    assert_eq!(pool.ask(&mended()).await["Status"], "SUCCESS");
}

async fn retries_go_on_until_success_or_the_attempt_limit(pool: Pool) {
    let _worker = pool.worker("max_attempts = 3").await;
    let busy = json!({"Status": "FAILED", "Reason": "busy", "Retry": true});
    let request = |results| {
        pool.engine.cloudformation(
            json!({"ResourceProperties": pool.sandbox.journalled(json!({"Results": results}))}),
        )
    };
    assert_eq!(pool.ask(&request(json!([busy, busy, {}]))).await["Status"], "SUCCESS");
    assert_eq!(
        pool.ask(&request(json!([busy]))).await["Reason"],
        "After 3 attempts (worker.max_attempts): busy"
    );
    let attempts: Vec<_> = pool.sandbox.journal("start").iter().map(|call| call["Attempt"].clone()).collect();
    assert_eq!(attempts, [1, 2, 3, 1, 2, 3]);
}

async fn in_progress_frees_the_slot(pool: Pool) {
    let _worker = pool.worker("concurrency = 1").await;
    let polling = |polls, delay| {
        pool.engine.cloudformation(
            json!({"ResourceProperties": pool.sandbox.journalled(json!({"Polls": polls, "Delay": delay}))}),
        )
    };
    for _ in 0..3 {
        pool.broker.publish(&polling(1, 3000.0)).await;
    }
    assert_eq!(pool.ask(&polling(3, 0.1)).await["Data"]["Polled"], 3);
    assert_eq!(pool.sandbox.journal("start").len(), 3 + 4);
}

async fn a_full_handler_does_not_starve_the_others(pool: Pool) {
    let _worker = pool.worker("concurrency = 2").await;
    fill_the_narrow_handler(&pool).await;
}

/// The worker has claimed ahead for it by then.
async fn a_quick_handler_that_turns_slow_keeps_its_limit_and_starves_nobody(pool: Pool) {
    let _worker = pool.worker("concurrency = 2").await;
    for _ in 0..40 {
        pool.ask(&pool.engine.ros(json!({"ResourceType": "Test::Narrow"}))).await;
    }
    fill_the_narrow_handler(&pool).await;
}

async fn fill_the_narrow_handler(pool: &Pool) {
    let slow = json!({"ResourceType": "Test::Narrow", "ResourceProperties": pool.sandbox.gated()});
    let slow: Vec<_> = (0..12).map(|_| pool.engine.cloudformation(slow.clone())).collect();
    for request in &slow {
        pool.broker.publish(request).await;
    }
    assert_eq!(pool.ask(&pool.engine.ros(json!({}))).await["Status"], "SUCCESS");
    pool.sandbox.until_started(1).await;
    assert_eq!(pool.sandbox.journal("start").len(), 1);
    pool.sandbox.open_gate();
    for request in &slow {
        assert_eq!(pool.engine.reply(request).await["Status"], "SUCCESS");
    }
    assert!(pool.sandbox.journal("start").iter().all(|start| start["Attempt"] == 1));
}

async fn a_delete_gets_the_real_id_of_a_create_whose_reply_never_arrived(pool: Pool) {
    let _worker = pool.worker("").await;
    let create = pool.engine.cloudformation(returning(json!({"PhysicalResourceId": "real"})));
    pool.engine.script(&create, vec![Respond::Status(503); 1000]);
    pool.broker.publish(&create).await;
    until("the ledger to schedule another try", async || pool.engine.posts(&create).len() > 4).await;
    let properties = pool.sandbox.journalled(json!({}));
    let delete =
        json!({"RequestType": "Delete", "PhysicalResourceId": "invented", "ResourceProperties": properties});
    pool.ask(&pool.engine.after(&create, delete)).await;
    assert_eq!(pool.sandbox.journal("end")[0]["PhysicalResourceId"], "real");
}
