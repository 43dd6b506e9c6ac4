//! Through a stock PgBouncer. The store's own suite also runs through one, in transaction mode.

use futures::future::join_all;
use serde_json::json;
use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;

use super::{assert_wakes_waiters, doctor, pool_on, submit, until_obstacle};
use crate::support::{Database, PrivateServer, Process, Sandbox, amqp_url, assert_has, operation, until};

const DEAF: &str = "LISTEN hears nothing";

async fn behind_pgbouncer(settings: &str) -> (PrivateServer, PrivateServer) {
    let server = PrivateServer::postgres("").await;
    let database = format!("postgres = host=127.0.0.1 port={} user=postgres", server.port);
    let pooler = PrivateServer::pgbouncer(&format!("{settings}\n[databases]\n{database}\n")).await;
    (server, pooler)
}

/// Starts a fleet on an empty store all at once, puts it to work, and returns the dispatcher that was waited on.
async fn work_through(pooler: &PrivateServer, is_deaf: bool) -> Process {
    let pool = pool_on(pooler.url()).await;
    let (receiving, waited_on) = tokio::join!(pool.dispatcher(), pool.dispatcher());
    let _worker = pool.worker_for(&receiving.url, "").await;
    let ids =
        join_all((0..60).map(|n| submit(&pool, &receiving, json!({"A": n, "B": 1, "Polls": n % 2})))).await;
    for (n, id) in ids.iter().enumerate() {
        assert_eq!(waited_on.api().finished(id).await["Data"]["Sum"], n + 1);
    }
    assert_wakes_waiters(&pool, &receiving, &waited_on).await;
    assert_has(doctor(&pool.database.as_ref().unwrap().config()).await, "is a pooler");
    if is_deaf {
        until("the warning", async || waited_on.log().contains(DEAF)).await;
        assert_wakes_waiters(&pool, &receiving, &waited_on).await;
    }
    waited_on
}

#[tokio::test]
async fn a_fleet_works_in_session_mode() {
    // A session for each connection of three processes.
    let (_server, pooler) = behind_pgbouncer("default_pool_size = 40").await;
    let log = work_through(&pooler, false).await.log();
    assert!(!log.contains(DEAF), "{log}");
}

#[tokio::test]
async fn a_fleet_works_in_transaction_mode_on_few_connections() {
    let settings = "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1";
    let (server, pooler) = behind_pgbouncer(settings).await;
    work_through(&pooler, true).await;
    // Other clients of the pooler would inherit what was left in its sessions.
    let untouched = "DO $$ BEGIN ASSERT current_setting('enable_seqscan') = 'on'; \
                     ASSERT NOT EXISTS (SELECT FROM pg_prepared_statements); END $$";
    for _ in 0..6 {
        let options = pooler.url().parse::<PgConnectOptions>().unwrap().extra_float_digits(None);
        sqlx::raw_sql(untouched).execute(&mut options.connect().await.unwrap()).await.unwrap();
    }
    assert!(!doctor(&server.database().config()).await.contains("pooler"));
}

#[tokio::test]
async fn what_cannot_work_is_said_and_is_no_outage() {
    let (_server, pooler) = behind_pgbouncer("pool_mode = statement").await;
    let strict =
        PrivateServer::pgbouncer("auth_type = md5\n[databases]\npostgres = host=127.0.0.1 port=1").await;
    let sandbox = Sandbox::new();
    for (url, why) in [
        (pooler.url(), "statement pooling mode"),
        (pooler.url() + "_absent", "bouncer config error"),
        (strict.url(), "authentication failed"),
    ] {
        let config = Database { url }.dispatcher_config(&amqp_url());
        let dispatcher = sandbox.spawn("dispatcher", &config).await;
        until_obstacle(&dispatcher, why).await;
        let (status, problem) = dispatcher.api().post("/v1/operations", &operation(json!({}))).await;
        assert_eq!((status, &problem["code"]), (500, &json!("store_misconfigured")));
    }
}
