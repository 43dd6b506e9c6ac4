//! Real processes and servers, killed, paused and restarted at chosen moments.

use std::time::Duration;

use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Broker, Pool, PrivateServer, Process, Sandbox, assert_has, eventually, is_alive, merged, until,
};

const SHORT_LEASE: &str = "lease = '3s'\n";

async fn on_private_broker(server: &PrivateServer) -> Pool {
    Pool { broker: Broker::connect(&server.url(), "resources").await, ..Pool::with_store().await }
}

/// Publishes a request, and returns it once its handler is running.
async fn start_gated(pool: &Pool) -> Value {
    let request = pool.engine.cloudformation(json!({"ResourceProperties": pool.sandbox.gated()}));
    let running = pool.sandbox.journal("start").len();
    pool.broker.publish(&request).await;
    pool.sandbox.until_started(running + 1).await;
    request
}

async fn until_obstacle(process: &Process, obstacle: &str) {
    until(obstacle, async || process.readiness().await["Obstacles"].to_string().contains(obstacle)).await;
}

#[tokio::test]
async fn case_20_a_handler_that_outlasts_the_acknowledgement_timeout_runs_once() {
    let server = PrivateServer::rabbitmq("consumer_timeout = 1000").await;
    let pool = on_private_broker(&server).await;
    // A queue that a worker declares has a timeout of its own, of 13 hours.
    pool.broker.declare().await;
    let (_workers, dispatcher) = ([pool.worker("").await, pool.worker("").await], pool.dispatcher().await);
    let request = start_gated(&pool).await;
    let timeline =
        async || dispatcher.api().show(request["RequestId"].as_str().unwrap()).await["Timeline"].to_string();
    until("the broker to deliver it again", async || timeline().await.contains("duplicate")).await;

    pool.sandbox.open_gate();
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
    assert_eq!(pool.sandbox.journal("start").len(), 1);
    until("both workers to consume again", async || pool.broker.counts().await == (0, 2)).await;
    assert_eq!(pool.ask(&pool.engine.ros(json!({}))).await["Status"], "SUCCESS");
}

#[tokio::test]
async fn case_21_a_broker_restart_in_mid_job_shows_in_readiness_and_loses_nothing() {
    let mut server = PrivateServer::rabbitmq("").await;
    let mut pool = on_private_broker(&server).await;
    let dispatcher = pool.dispatcher().await;
    let worker = pool.worker_for(&dispatcher.url, "").await;
    let request = start_gated(&pool).await;

    server.stop().await;
    until_obstacle(&worker, "queue:resources").await;
    pool.sandbox.open_gate();
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
    let accepted = dispatcher.api().submit(json!({"Timeout": 600})).await;
    until("the outbox to say why", async || {
        dispatcher.api().show(&accepted).await["WaitingFor"].to_string().contains("so far:")
    })
    .await;

    server.start().await;
    worker.until_ready().await;
    assert_eq!(dispatcher.api().finished(&accepted).await["Status"], "SUCCESS");
    pool.broker = Broker::connect(&server.url(), "resources").await;
    assert_eq!(pool.ask(&pool.engine.ros(json!({}))).await["Status"], "SUCCESS");
    assert_eq!(pool.sandbox.journal("start").len(), 1);
}

/// Sends a message that kills workers among ten that do not, and restarts the worker until all are answered.
async fn poison_among_neighbours(pool: &Pool, neighbour_millis: u64) -> Value {
    // A worker declares the queue, and all the messages must be there before one takes any.
    let mut first = pool.worker("").await;
    first.signal(Signal::TERM);
    first.exit().await;
    let request = |properties| {
        pool.engine.cloudformation(json!({"ResourceProperties": pool.sandbox.journalled(properties)}))
    };
    let poison = request(json!({"Abort": 1000, "SleepMs": 100}));
    let neighbours: Vec<_> = (0..10).map(|_| request(json!({"SleepMs": neighbour_millis}))).collect();
    for request in [&poison].into_iter().chain(&neighbours) {
        pool.broker.publish(request).await;
    }
    let mut worker = pool.sandbox.spawn("worker", &pool.worker_config(SHORT_LEASE)).await;
    until("every request to be answered", async || {
        if worker.has_exited() {
            worker.restart().await;
        }
        [&poison].into_iter().chain(&neighbours).all(|request| !pool.engine.posts(request).is_empty())
    })
    .await;
    assert_has(&pool.engine.reply(&poison).await["Reason"], "Gave up after 5 attempts");
    for neighbour in &neighbours {
        assert_eq!(pool.engine.reply(neighbour).await["Status"], "SUCCESS");
    }
    until("the dead letter", async || worker.metric("stackhand_dead_letters_total").await == 1.0).await;
    poison
}

#[tokio::test]
async fn case_22_a_message_that_kills_workers_fails_alone_and_is_dead_lettered() {
    let pool = Pool::with_store().await;
    // Each neighbour outlasts the poison, so it dies with it whenever the two run together.
    let poison = poison_among_neighbours(&pool, 300).await;
    let starts = pool.sandbox.journal("start");
    assert_eq!(starts.iter().filter(|call| call["RequestId"] == poison["RequestId"]).count(), 5);
    let letters = pool.dispatcher().await.api().get("/v1/dead-letters").await["DeadLetters"].clone();
    assert_eq!((letters.as_array().unwrap().len(), &letters[0]["RequestId"]), (1, &poison["RequestId"]));
}

#[tokio::test]
async fn case_22_without_a_store_the_brokers_count_ends_it() {
    let pool = Pool::without_store().await;
    let poison = poison_among_neighbours(&pool, 0).await;
    assert_eq!(
        pool.broker.take_from(&format!("{}.dead", pool.broker.queue)).await.0,
        poison.to_string().as_bytes()
    );
}

#[tokio::test]
async fn case_23_the_first_signal_stops_fetching_and_lets_work_finish_under_its_lease() {
    let pool = Pool::with_store().await;
    let mut worker = pool.worker(&format!("{SHORT_LEASE}drain = '80s'")).await;
    let request = start_gated(&pool).await;
    worker.signal(Signal::TERM);
    until_obstacle(&worker, "stopping").await;
    let next = pool.engine.cloudformation(json!({}));
    pool.broker.publish(&next).await;

    let other = pool.worker(SHORT_LEASE).await;
    assert_eq!(pool.engine.reply(&next).await["Data"]["Pid"], other.pid);
    // Long enough for the other worker to take over, had the lease lapsed.
    tokio::time::sleep(Duration::from_secs(5)).await;
    pool.sandbox.open_gate();
    assert_eq!(pool.engine.reply(&request).await["Data"]["Pid"], worker.pid);
    assert!(worker.exit().await.success());
    assert_eq!(pool.sandbox.journal("start").len(), 1);
}

#[tokio::test]
async fn case_23_a_second_signal_or_the_drain_limit_hands_work_back() {
    for (pool, drain, signals) in [
        (Pool::with_store().await, "1h", 2),
        (Pool::with_store().await, "1s", 1),
        (Pool::without_store().await, "1h", 2),
    ] {
        // With this lease, only a hand-back lets the other worker start within the test.
        let mut worker = pool.worker(&format!("lease = '1h'\ndrain = '{drain}'")).await;
        let request = start_gated(&pool).await;
        let other = pool.worker("").await;
        worker.signal(Signal::TERM);
        if signals == 2 {
            until_obstacle(&worker, "stopping").await;
            worker.signal(Signal::INT);
        }
        assert!(worker.exit().await.success());
        pool.sandbox.open_gate();
        assert_eq!(pool.engine.reply(&request).await["Data"]["Pid"], other.pid);
    }
}

#[tokio::test]
async fn no_child_process_outlives_a_killed_worker() {
    let pool = Pool::without_store().await;
    let handler = "[[handler]]\ntype = 'Custom::Hang'\nkind = 'exec'\ncommand = ['sh', '-c', 'sleep 999 & echo $$ $! > pids; wait']";
    let mut worker = pool.worker(handler).await;
    pool.broker.publish(&pool.engine.cloudformation(json!({"ResourceType": "Custom::Hang"}))).await;
    let pids = eventually("the handler", async || {
        Some(pool.sandbox.read("pids")).filter(|pids| pids.ends_with('\n'))
    })
    .await;
    assert!(pids.split_whitespace().all(is_alive));
    worker.kill().await;
    until("its children to end", async || !pids.split_whitespace().any(is_alive)).await;
}

#[tokio::test]
async fn a_paused_worker_that_wakes_neither_finishes_nor_answers() {
    let pool = Pool::with_store().await;
    let sleeper = pool.worker(SHORT_LEASE).await;
    let request = start_gated(&pool).await;
    sleeper.signal(Signal::STOP);
    let other = pool.worker(SHORT_LEASE).await;
    pool.sandbox.open_gate();
    assert_eq!(pool.engine.reply(&request).await["Data"]["Pid"], other.pid);

    sleeper.signal(Signal::CONT);
    until("it to notice", async || sleeper.log().contains("the handler was stopped")).await;
    until("it to let go", async || sleeper.metric("stackhand_requests_in_flight").await == 0.0).await;
    assert!(pool.engine.posts(&request).iter().all(|post| post.json()["Data"]["Pid"] == other.pid));
    let ends: Vec<_> = pool
        .sandbox
        .journal("end")
        .iter()
        .map(|call| (call["Pid"].clone(), call["Attempt"].clone()))
        .collect();
    assert_eq!(ends, [(json!(other.pid), json!(2))]);
}

#[tokio::test]
async fn a_request_whose_worker_dies_with_a_long_lease_is_still_answered() {
    let pool = Pool::with_store().await;
    let mut worker = pool.worker("lease = '1h'").await;
    let properties = merged(pool.sandbox.gated(), json!({"ServiceTimeout": 10}));
    let request = pool.engine.cloudformation(json!({"ResourceProperties": properties}));
    pool.broker.publish(&request).await;
    pool.sandbox.until_started(1).await;
    worker.kill().await;
    // This one serves another queue, and answers all the same.
    let _other =
        pool.sandbox.start("worker", &pool.worker_config("").replace("queue:queue_", "queue:other_")).await;
    assert_has(&pool.engine.reply(&request).await["Reason"], "held the request and gave no sign");
}

#[tokio::test]
async fn work_in_progress_goes_on_on_another_worker() {
    let pool = Pool::with_store().await;
    let mut worker = pool.worker("").await;
    let request = pool.engine.cloudformation(
        json!({"ResourceProperties": pool.sandbox.journalled(json!({"Polls": 2, "Delay": 2}))}),
    );
    pool.broker.publish(&request).await;
    pool.sandbox.until_started(1).await;
    worker.signal(Signal::TERM);
    worker.exit().await;
    let other = pool.worker("").await;
    assert_eq!(pool.engine.reply(&request).await["Data"], json!({"Sum": 0, "Polled": 2, "Pid": other.pid}));
    assert_eq!(pool.sandbox.journal("start").len(), 3);
}

#[tokio::test]
async fn with_its_store_down_a_fleet_is_not_ready_and_takes_no_work() {
    let mut server = PrivateServer::postgres("").await;
    let pool = Pool { database: Some(server.database()), ..Pool::without_store().await };
    let (worker, dispatcher) = (pool.worker("").await, pool.dispatcher().await);
    server.stop().await;
    let latecomer = pool.sandbox.spawn("worker", &pool.worker_config("")).await;
    for process in [&worker, &dispatcher, &latecomer] {
        until_obstacle(process, "the store is unavailable").await;
    }
    let (status, problem) =
        dispatcher.api().post("/v1/operations", &crate::support::operation(json!({}))).await;
    assert_eq!((status, &problem["code"]), (503, &json!("store_unavailable")));
    until("the workers to stop consuming", async || pool.broker.counts().await.1 == 0).await;
    let request = pool.engine.cloudformation(json!({}));
    pool.broker.publish(&request).await;
    until("the message to wait in its queue", async || pool.broker.counts().await == (1, 0)).await;

    server.start().await;
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
    join_all([&worker, &dispatcher, &latecomer].map(Process::until_ready)).await;
}

#[tokio::test]
async fn dev_killed_and_started_again_finishes_all_that_it_accepted() {
    let sandbox = Sandbox::new();
    let mut dev = sandbox.start("dev", &format!("[worker]\nconcurrency = 4\n{SHORT_LEASE}")).await;
    let api = dev.api();
    let submit = |n| {
        api.submit(
            json!({"Timeout": 600, "ResourceProperties": merged(sandbox.gated(), json!({"A": n, "B": 1}))}),
        )
    };
    let ids = join_all((0..30).map(submit)).await;
    sandbox.until_started(4).await;
    // It comes back on another port, so the URLs that it gave out lead nowhere.
    dev.restart().await;
    sandbox.open_gate();
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(dev.api().finished(id).await["Data"]["Sum"], n + 1);
    }
    assert_eq!(sandbox.journal("end").len(), 30);
}

#[tokio::test]
async fn a_deadline_survives_a_restart_of_the_dispatcher() {
    let pool = Pool::with_store().await;
    pool.broker.declare().await;
    let mut dispatcher = pool.dispatcher().await;
    let id = dispatcher.api().submit(json!({"ServiceToken": pool.broker.token(), "Timeout": 3})).await;
    pool.broker.take_from(&pool.broker.queue).await;
    dispatcher.restart().await;
    let operation = dispatcher.api().finished(&id).await;
    assert_has(&operation["Reason"], "The deadline of 3s ran out");
    assert!(operation["FinishedAt"].as_str() >= operation["Deadline"].as_str());
}

#[tokio::test]
async fn a_store_that_turns_read_only_is_not_ready() {
    use sqlx::Connection;
    let pool = Pool::with_store().await;
    let worker = pool.worker("").await;
    let url = &pool.database.as_ref().unwrap().url;
    let demote =
        format!("ALTER DATABASE {} SET default_transaction_read_only = on", url.rsplit('/').next().unwrap());
    let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
               WHERE datname = current_database() AND pid <> pg_backend_pid()";
    let mut connection = sqlx::PgConnection::connect(url).await.unwrap();
    for statement in [demote.as_str(), cut] {
        sqlx::raw_sql(sqlx::AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
    }
    until_obstacle(&worker, "no connection that can write").await;
}
