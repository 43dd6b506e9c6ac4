//! A fleet with more work than slots.

use std::process::Command;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::support::{Engine, Pool, Process, Respond, assert_has, merged, peer_path, repository, until};

async fn publish(pool: &Pool, count: usize, changes: Value) -> Vec<Value> {
    let requests: Vec<_> = (0..count).map(|_| pool.engine.cloudformation(changes.clone())).collect();
    for request in &requests {
        pool.broker.publish(request).await;
    }
    requests
}

async fn all_succeed(pool: &Pool, requests: &[Value]) -> Vec<Value> {
    let replies = join_all(requests.iter().map(|request| pool.engine.reply(request))).await;
    replies.iter().for_each(|reply| assert_eq!(reply["Status"], "SUCCESS", "{reply}"));
    replies
}

async fn until_ledger_has(process: &Process, pool: &Pool, state: &str, count: usize) {
    let series = format!("stackhand_ledger_requests{{queue=\"{}\",state=\"{state}\"}}", pool.broker.token());
    until(&format!("{count} in {series}"), async || process.metric(&series).await == count as f64).await;
}

#[tokio::test]
async fn with_every_slot_held_requests_are_still_failed_before_their_deadlines() {
    let pool = Pool::with_store().await;
    let worker = pool.worker("").await;
    let holding = publish(&pool, 64, json!({"ResourceProperties": pool.sandbox.gated()})).await;
    pool.sandbox.until_started(64).await;

    let (timeout, sent_at) = (Duration::from_secs(40), SystemTime::now());
    let properties = pool.sandbox.journalled(json!({"ServiceTimeout": timeout.as_secs()}));
    let urgent = publish(&pool, 120, json!({"ResourceProperties": properties})).await;
    let published_in = sent_at.elapsed().unwrap();
    until_ledger_has(&worker, &pool, "waiting", 120).await;
    assert!(worker.metric("stackhand_deadline_remaining_seconds").await <= 40.0);
    for request in &urgent {
        assert_has(&pool.engine.reply(request).await["Reason"], "waited for a free slot");
        assert!(pool.engine.accepted(request).await.at < sent_at + published_in + timeout);
    }

    pool.sandbox.open_gate();
    all_succeed(&pool, &holding).await;
    assert_eq!(pool.sandbox.journal("start").len(), 64, "one ran after its engine had given up");
}

#[tokio::test]
async fn another_type_and_a_nearer_deadline_get_the_next_slots_of_a_flooded_worker() {
    let pool = Pool::with_store().await;
    let worker = pool.worker("concurrency = 2").await;
    let first_gate = pool.sandbox.journalled(json!({"Gate": pool.sandbox.path("first")}));
    let mut requests = publish(&pool, 1, json!({"ResourceProperties": first_gate})).await;
    requests.extend(publish(&pool, 100, json!({"ResourceProperties": pool.sandbox.gated()})).await);
    let sooner = merged(pool.sandbox.journalled(json!({})), json!({"ServiceTimeout": 600}));
    let sooner = publish(&pool, 1, json!({"ResourceProperties": sooner})).await;
    let others = publish(&pool, 20, json!({"ResourceType": "Custom::Echo"})).await;
    until_ledger_has(&worker, &pool, "waiting", 120).await;

    // One slot comes free, and the flood keeps the other, and every further one that it gets.
    pool.sandbox.write("first", "");
    all_succeed(&pool, &[others, sooner].concat()).await;
    assert!(pool.sandbox.journal("start").len() <= 4);
    pool.sandbox.open_gate();
    all_succeed(&pool, &requests).await;
}

#[tokio::test]
async fn a_full_worker_keeps_no_message_from_an_idle_one() {
    let pool = Pool::with_store().await;
    let _full = pool.worker("").await;
    // Their second calls come from the ledger, so they take the slots and none of the broker's window.
    let polling = merged(pool.sandbox.gated(), json!({"Polls": 1, "GateAfterPolls": true}));
    let holding = publish(&pool, 64, json!({"ResourceProperties": polling})).await;
    pool.sandbox.until_started(128).await;

    let idle = pool.worker("").await;
    let replies = all_succeed(&pool, &publish(&pool, 30, json!({})).await).await;
    assert!(replies.iter().all(|reply| reply["Data"]["Pid"] == idle.pid));
    pool.sandbox.open_gate();
    all_succeed(&pool, &holding).await;
}

#[tokio::test]
async fn past_the_limit_of_waiting_requests_messages_stay_in_their_queue() {
    let pool = Pool::with_store().await;
    let worker = pool.worker("concurrency = 1\n[limits]\npending_operations = 5").await;
    let mut requests = publish(&pool, 6, json!({"ResourceProperties": pool.sandbox.gated()})).await;
    until("the worker to stop consuming", async || worker.log().contains("limits.pending_operations")).await;
    requests.extend(publish(&pool, 3, json!({})).await);
    until("the messages to wait", async || pool.broker.counts().await.0 == 3).await;
    pool.sandbox.open_gate();
    all_succeed(&pool, &requests).await;
}

/// The query of the PostgreSQL trigger that the chart renders for this pool.
fn keda_query(pool: &Pool) -> String {
    let values = json!({
        "mode": "workers",
        "store": {"existingSecret": "store"},
        "amqp": {"existingSecret": "amqp"},
        "keda": {"rabbitmq": {"existingSecret": "management"}},
        "pools": {"default": {"queues": [pool.broker.token()], "autoscaling": {"kind": "keda", "minReplicas": 0}}},
    });
    let path = format!("{}:{}", peer_path("tool-helm/bin").display(), std::env::var("PATH").unwrap());
    let mut helm = Command::new("helm");
    helm.env("PATH", path).arg("template").arg(repository("helm/stackhand"));
    let rendered =
        helm.arg("--values").arg(pool.sandbox.write("values.json", values.to_string())).output().unwrap();
    let text = String::from_utf8(rendered.stdout).unwrap();
    let query = text.lines().find_map(|line| line.trim().strip_prefix("query: "));
    serde_json::from_str(query.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&rendered.stderr))))
        .unwrap()
}

#[tokio::test]
async fn with_no_worker_alive_the_autoscalers_query_and_the_dispatchers_gauge_count_parked_work() {
    let pool = Pool::with_store().await;
    let (mut worker, query) = (pool.worker("").await, keda_query(&pool));
    let mut store = PgConnection::connect(&pool.database.as_ref().unwrap().url).await.unwrap();
    let mut count = async || {
        sqlx::query_scalar::<_, i64>(AssertSqlSafe(query.as_str())).fetch_one(&mut store).await.unwrap()
    };
    assert_eq!(count().await, 0);
    let parked = publish(&pool, 10, json!({"ResourceProperties": {"Polls": 1, "Delay": 3000}})).await;
    until_ledger_has(&worker, &pool, "parked", 10).await;
    worker.signal(Signal::TERM);
    worker.exit().await;

    assert_eq!((pool.broker.counts().await, count().await), ((0, 0), 10));
    let dispatcher = pool.dispatcher().await;
    until_ledger_has(&dispatcher, &pool, "parked", 10).await;
    for request in &parked {
        let path = format!("/v1/operations/{}/fail", request["RequestId"].as_str().unwrap());
        assert_eq!(dispatcher.api().post(&path, &json!({})).await.0, 200);
    }
    assert_eq!(count().await, 10, "their replies still need a worker");
    let _worker = pool.worker("").await;
    until("the count to fall", async || count().await == 0).await;
}

fn peak_mib(process: &Process) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid)).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

#[tokio::test]
async fn sixty_four_requests_of_a_megabyte_in_small_objects_fit_in_256_mib() {
    const EXEC: &str = "[[handler]]\ntype = 'Custom::Count'\nkind = 'exec'\ncommand = ['sh', 'count.sh']";
    const COUNT: &str = r#"n=$(tr -cd '{' | wc -c); echo >>started; until [ -e gate ]; do sleep 0.2; done; echo "{\"Data\":{\"N\":$n}}""#;
    const OBJECTS: usize = 41_000;
    let items = format!(
        "[{}]",
        vec![r#"{"Name":"abcd","Size":12}"#; OBJECTS].join(",").replacen("abcd", "abc", OBJECTS)
    );
    for (pool, resource_type) in [
        (Pool::with_store().await, "Custom::Count"),
        (Pool::without_store().await, "Custom::Count"),
        // A handler in Rust gets its properties parsed.
        (Pool::with_store().await, "Test::Add"),
    ] {
        pool.sandbox.write("count.sh", COUNT);
        let worker = pool.worker(EXEC).await;
        let properties = json!({"Items": "ITEMS", "A": 1, "B": 2, "SleepMs": 20});
        let changes = json!({"ResourceType": resource_type, "ResourceProperties": properties});
        let requests: Vec<_> = (0..64).map(|_| pool.engine.cloudformation(changes.clone())).collect();
        for request in &requests {
            let body = request.to_string().replace("\"ITEMS\"", &items);
            assert!(body.len() > 1_000_000);
            pool.broker.publish_bytes(body.as_bytes(), &[]).await.unwrap();
        }
        if resource_type == "Custom::Count" {
            until("many to run at once", async || pool.sandbox.read("started").len() >= 20).await;
            pool.sandbox.open_gate();
        }
        for request in &requests {
            let expected =
                if resource_type == "Test::Add" { json!({"Sum": 3}) } else { json!({"N": OBJECTS + 2}) };
            assert_eq!(pool.engine.reply(request).await["Data"], expected);
        }
        assert!(peak_mib(&worker) <= 256, "{resource_type}: {} MiB", peak_mib(&worker));
    }
}

#[tokio::test]
async fn a_heavy_request_that_waits_for_memory_holds_up_no_light_one_of_its_type() {
    let pool = Pool::with_store().await;
    let worker = pool.worker("").await;
    let heavy = merged(pool.sandbox.gated(), json!({"Items": vec![json!({"N": 1}); 80_000]}));
    let heavy = publish(&pool, 2, json!({"ResourceProperties": heavy})).await;
    until_ledger_has(&worker, &pool, "waiting", 1).await;

    // After a poll they come from the ledger, as the heavy one does.
    all_succeed(&pool, &publish(&pool, 10, json!({"ResourceProperties": {"Polls": 1}})).await).await;
    assert_eq!(pool.sandbox.journal("start").len(), 1);
    pool.sandbox.open_gate();
    all_succeed(&pool, &heavy).await;
}

#[tokio::test]
async fn an_engine_that_never_answers_holds_up_no_reply_to_another() {
    let (pool, silent) = (Pool::with_store().await, Engine::start().await);
    let worker = pool.worker_for(&silent.url, "").await;
    for _ in 0..400 {
        let request = silent.cloudformation(json!({"ResourceType": "Custom::Echo"}));
        silent.script(&request, (0..20).map(|_| Respond::Silence));
        pool.broker.publish(&request).await;
    }
    all_succeed(&pool, &publish(&pool, 10, json!({"ResourceType": "Custom::Echo"})).await).await;
    // Only sends that wait with no slot and no place in the broker's window can come to so many.
    until("the sends to be bounded", async || worker.log().contains("too many other replies unanswered"))
        .await;
}
