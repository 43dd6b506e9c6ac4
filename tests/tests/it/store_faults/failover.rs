//! Several hosts, switchovers, and connections that go silent.

use futures::future::join_all;
use serde_json::json;

use super::wire::Wire;
use super::{
    assert_never_ready, assert_serves, assert_wakes_waiters, doctor, number, pool_on, set, standby_of,
    submit, until_obstacle,
};
use crate::support::{Database, PrivateServer, Process, Sandbox, assert_has, free_port, until};

const OUR_CONNECTIONS: &str = "SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'stackhand' \
                               AND backend_start < now() - interval '2 seconds'";

fn url_of(user: &str, ports: &[u16]) -> String {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    format!("postgres://{user}@{}/postgres?target_session_attrs=read-write", hosts.join(","))
}

/// The replica comes first in the list, and every commit waits for it.
async fn synchronous_pair() -> (PrivateServer, PrivateServer, String) {
    let primary = PrivateServer::postgres("").await;
    let standby = standby_of(&primary).await;
    set(&primary, "synchronous_standby_names = 'standby'").await;
    let url = url_of("postgres", &[standby.port, primary.port]);
    (primary, standby, url)
}

async fn promote(standby: &PrivateServer) {
    standby.database().execute("SELECT pg_promote()".into()).await;
}

#[tokio::test]
async fn after_a_switchover_nothing_stays_on_the_old_primary() {
    let (old, new, url) = synchronous_pair().await;
    let pool = pool_on(url).await;
    let (dispatcher, other) = (pool.dispatcher().await, pool.dispatcher().await);
    let _worker = pool.worker_for(&dispatcher.url, "").await;
    let polled = || pool.sandbox.journalled(json!({"Polls": 2, "Delay": 3}));
    let parked = join_all((0..20).map(|_| submit(&pool, &dispatcher, polled()))).await;
    pool.sandbox.until_started(20).await;

    set(&old, "default_transaction_read_only = on").await;
    until_obstacle(&other, "read-only").await;
    promote(&new).await;
    for id in parked {
        assert_eq!(other.api().finished(&id).await["Status"], "SUCCESS");
    }
    assert_wakes_waiters(&pool, &dispatcher, &other).await;
    assert_eq!(number(&old.url(), OUR_CONNECTIONS).await, 0);
    assert!(number(&new.url(), OUR_CONNECTIONS).await > 0);
}

#[tokio::test]
async fn after_a_failover_the_host_that_takes_writes_is_found_again() {
    let (mut old, new, url) = synchronous_pair().await;
    let pool = pool_on(url).await;
    let dispatcher = pool.dispatcher().await;
    let worker = pool.worker_for(&dispatcher.url, "").await;
    let before = submit(&pool, &dispatcher, json!({"Polls": 1, "Delay": 3})).await;
    assert_has(
        doctor(&pool.database.as_ref().unwrap().config()).await,
        &format!("{} takes writes", old.port),
    );

    old.crash().await;
    until_obstacle(&worker, &format!("no connection that can write at 127.0.0.1:{}; ", new.port)).await;
    promote(&new).await;
    assert_eq!(dispatcher.api().finished(&before).await["Status"], "SUCCESS");
    assert_serves(&pool, &dispatcher).await;
}

#[tokio::test]
async fn with_a_read_only_database_nobody_is_ready_until_it_takes_writes_again() {
    let server = PrivateServer::postgres("").await;
    let database = Database::create(&server.url()).await;
    let name = database.url.rsplit('/').next().unwrap().to_owned();
    let pool = pool_on(database.url).await;
    let (worker, dispatcher) = (pool.worker("").await, pool.dispatcher().await);

    // This reaches no connection that is open.
    server.database().execute(format!("ALTER DATABASE {name} SET default_transaction_read_only = on")).await;
    for process in [&worker, &dispatcher] {
        until_obstacle(process, "the store takes no writes: it is read-only").await;
    }
    let request = pool.engine.cloudformation(json!({}));
    pool.broker.publish(&request).await;
    assert_never_ready(&[&worker, &dispatcher]).await;
    assert_has(doctor(&pool.database.as_ref().unwrap().config()).await, "fault: \"the store takes no writes");

    server.database().execute(format!("ALTER DATABASE {name} RESET default_transaction_read_only")).await;
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
    join_all([&worker, &dispatcher].map(Process::until_ready)).await;
}

#[tokio::test]
async fn while_commits_hang_for_want_of_a_replica_nobody_is_ready() {
    let server = PrivateServer::postgres("").await;
    let pool = pool_on(server.url()).await;
    let dispatcher = pool.dispatcher().await;
    set(&server, "synchronous_standby_names = 'gone'").await;
    until_obstacle(&dispatcher, "no answer within").await;
    set(&server, "synchronous_standby_names = ''").await;
    dispatcher.until_ready().await;
}

#[tokio::test]
async fn hosts_that_are_down_or_silent_keep_nobody_from_the_one_that_works() {
    let server = PrivateServer::postgres("").await;
    let silent = Wire::to(server.port).await;
    silent.cut();
    // Tried one after another, these would outlast every timeout of the store and of `doctor`.
    let ports = [[silent.port; 5].as_slice(), &[free_port(), server.port]].concat();
    let pool = pool_on(url_of("postgres", &ports)).await;
    let config = pool.database.as_ref().unwrap().config();
    assert_has(doctor(&config).await, &format!("of 7 hosts, 127.0.0.1:{} takes writes", server.port));
    let _worker = pool.worker("").await;
    assert_eq!(pool.ask(&pool.engine.cloudformation(json!({}))).await["Status"], "SUCCESS");
}

#[tokio::test]
async fn no_password_shows_whatever_is_wrong_with_the_hosts() {
    let server = PrivateServer::postgres("").await;
    let url = url_of("stranger:canary", &[free_port(), server.port]) + "&sslpassword=canary";
    let pool = pool_on(url).await;
    let worker = pool.sandbox.spawn("worker", &pool.worker_config("")).await;
    until_obstacle(&worker, &format!("does not exist (code 28000) at 127.0.0.1:{}", server.port)).await;
    let findings = doctor(&pool.database.as_ref().unwrap().config()).await;
    assert_has(&findings, "Connection refused");

    let (sandbox, url) =
        (Sandbox::new(), "postgres://a:canary@127.0.0.1:1/db,postgres://a:canary@127.0.0.1:2/db");
    sandbox.write("two.toml", Database { url: url.into() }.config());
    let check = sandbox.run(&["config", "check", "-c", "two.toml"]).await.exited(2);
    assert_has(&check.stderr, "holds more than one URL");
    for text in [worker.log(), worker.readiness().await.to_string(), findings, check.stderr] {
        assert!(!text.contains("canary"), "{text}");
    }
}

#[tokio::test]
async fn connections_that_go_silent_are_noticed_and_replaced() {
    let server = PrivateServer::postgres("").await;
    let wire = Wire::to(server.port).await;
    let pool = pool_on(server.url_at(wire.port)).await;
    let dispatcher = pool.dispatcher().await;
    let worker = pool.worker_for(&dispatcher.url, "").await;
    assert_serves(&pool, &dispatcher).await;

    let cut_at = std::time::Instant::now();
    wire.cut();
    join_all([&worker, &dispatcher].map(|process| until_obstacle(process, "no answer within"))).await;
    let mended_at = std::time::Instant::now();
    wire.mend();
    join_all([&worker, &dispatcher].map(Process::until_ready)).await;
    println!("noticed after {:?}, and back after {:?}", mended_at - cut_at, mended_at.elapsed());
    assert_serves(&pool, &dispatcher).await;
}

#[tokio::test]
async fn a_listener_that_goes_deaf_is_noticed_and_its_waiters_are_woken() {
    let server = PrivateServer::postgres("").await;
    let (wire, pool) = (Wire::to(server.port).await, pool_on(server.url()).await);
    let receiving = pool.dispatcher().await;
    let _worker = pool.worker_for(&receiving.url, "").await;
    let config = Database { url: server.url_at(wire.port) }.dispatcher_config(&pool.broker.url);
    let waited_on = pool.sandbox.start("dispatcher", &config).await;
    assert_wakes_waiters(&pool, &receiving, &waited_on).await;

    wire.silence_listeners();
    assert_wakes_waiters(&pool, &receiving, &waited_on).await;
    assert_has(waited_on.log(), "LISTEN has gone deaf");
    until("a new listener", async || wire.listens() > 1).await;
}
