//! Workers and dispatchers on default settings, while their store fails, moves or is set up wrongly.

mod disk;
mod durability;
mod failover;
mod keys;
mod pooler;
mod wire;

use std::time::Duration;

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::{Instant, sleep};

use crate::support::{Database, Pool, PrivateServer, Process, Sandbox, operation, until};

async fn pool_on(url: String) -> Pool {
    Pool { database: Some(Database { url }), ..Pool::without_store().await }
}

/// A replica of `primary`, named `standby`, once it is streaming.
async fn standby_of(primary: &PrivateServer) -> PrivateServer {
    let source = format!("host=127.0.0.1 port={} user=postgres application_name=standby", primary.port);
    let standby = PrivateServer::postgres(&format!("primary_conninfo = '{source}'\n")).await;
    let streaming = "SELECT COUNT(*) FROM pg_stat_replication WHERE state = 'streaming'";
    until("the replica to stream", async || number(&primary.url(), streaming).await == 1).await;
    standby
}

/// Changes a setting for the connections that are open too.
async fn set(server: &PrivateServer, setting: &str) {
    server.database().execute(format!("ALTER SYSTEM SET {setting}")).await;
    server.database().execute("SELECT pg_reload_conf()".into()).await;
}

async fn number(url: &str, sql: &str) -> i64 {
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut connection).await.unwrap()
}

async fn until_obstacle(process: &Process, obstacle: &str) {
    until(obstacle, async || process.readiness().await["Obstacles"].to_string().contains(obstacle)).await;
}

/// Watches for longer than two of the store's checks take.
async fn assert_never_ready(processes: &[&Process]) {
    let end = Instant::now() + Duration::from_secs(9);
    while Instant::now() < end {
        for process in processes {
            assert_eq!(process.readiness().await["Ready"], false);
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Submits an operation for the pool's workers. A 503 says to try again, so it does.
async fn submit(pool: &Pool, dispatcher: &Process, properties: Value) -> String {
    let id = uuid::Uuid::new_v4().to_string();
    let body = operation(json!({
        "RequestId": id, "LogicalResourceId": id, "ServiceToken": pool.broker.token(), "Timeout": 600,
        "ResourceProperties": properties,
    }));
    until("the operation to be accepted", async || {
        let (status, answer) = dispatcher.api().post("/v1/operations", &body).await;
        assert!(matches!(status, 200 | 202 | 503), "{answer}");
        status != 503
    })
    .await;
    id
}

async fn assert_serves(pool: &Pool, dispatcher: &Process) {
    let id = submit(pool, dispatcher, json!({})).await;
    assert_eq!(dispatcher.api().finished(&id).await["Status"], "SUCCESS");
}

/// A caller that waits on one dispatcher hears of a reply that another receives, long before its wait is over.
async fn assert_wakes_waiters(pool: &Pool, receiving: &Process, waited_on: &Process) {
    let sandbox = Sandbox::new();
    let id = submit(pool, receiving, sandbox.gated()).await;
    sandbox.until_started(1).await;
    let (api, path) = (waited_on.api(), format!("/v1/operations/{id}?wait=300s"));
    let (operation, ()) = tokio::join!(api.get(&path), async {
        sleep(Duration::from_secs(1)).await;
        sandbox.open_gate();
    });
    assert_eq!(operation["Status"], "SUCCESS");
}

/// What `doctor` says of the store, a finding a line.
async fn doctor(config: &str) -> String {
    let sandbox = Sandbox::new();
    sandbox.write("doctor.toml", config);
    let output = sandbox.run(&["doctor", "--json", "-c", "doctor.toml"]).await;
    let report = output.json();
    let findings = report["Findings"].as_array().unwrap().iter().filter(|found| found["Area"] == "store");
    let line = |found: &Value| format!("{}: {}\n", found["Verdict"].as_str().unwrap(), found["Detail"]);
    findings.map(line).chain([output.stderr]).collect()
}
