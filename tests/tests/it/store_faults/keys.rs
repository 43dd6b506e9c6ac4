//! Processes whose encryption keys differ.

use serde_json::json;

use super::{assert_never_ready, doctor, number, until_obstacle};
use crate::support::{KEY, Pool, Process, Sandbox, assert_has, eventually, operation};

const OTHER_KEY: &str = "another key for tests with no secret in it";
const WRONG_KEY: &str = "encrypted with a key that is not among store.encryption_keys";

fn with_keys(config: &str, keys: &[&str]) -> String {
    config.replace(&format!("encryption_keys = ['{KEY}']"), &format!("encryption_keys = {keys:?}"))
}

async fn worker(pool: &Pool, keys: &[&str]) -> Process {
    pool.sandbox.spawn("worker", &with_keys(&pool.worker_config(""), keys)).await
}

async fn rows(pool: &Pool, table: &str) -> i64 {
    number(&pool.database.as_ref().unwrap().url, &format!("SELECT COUNT(*) FROM {table}")).await
}

async fn assert_answers(pool: &Pool) {
    assert_eq!(pool.ask(&pool.engine.cloudformation(json!({}))).await["Status"], "SUCCESS");
}

#[tokio::test]
async fn a_process_with_the_wrong_key_is_never_ready_and_writes_nothing() {
    let pool = Pool::with_store().await;
    let database = pool.database.as_ref().unwrap();
    pool.dispatcher().await.kill().await;
    // Before any worker, which would declare it with other arguments.
    pool.broker.declare().await;
    let stray = worker(&pool, &[OTHER_KEY]).await;
    let config = with_keys(&database.dispatcher_config(&pool.broker.url), &[OTHER_KEY]);
    let stray_dispatcher = pool.sandbox.spawn("dispatcher", &config).await;
    until_obstacle(&stray, WRONG_KEY).await;
    until_obstacle(&stray_dispatcher, WRONG_KEY).await;

    let request = pool.engine.cloudformation(json!({}));
    pool.broker.publish(&request).await;
    let submit = stray_dispatcher.api().request(reqwest::Method::POST, "/v1/operations");
    let refusal = submit.json(&operation(json!({}))).send().await.unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.headers().get("retry-after")), (500, None));
    assert_has(refusal.text().await.unwrap(), "store_misconfigured");
    assert_never_ready(&[&stray, &stray_dispatcher]).await;
    assert_eq!(pool.broker.counts().await, (1, 0));
    assert_eq!([rows(&pool, "workers").await, rows(&pool, "operations").await], [0, 0]);
    assert_eq!(rows(&pool, "key_rings").await, 1);

    let _right = pool.worker("").await;
    assert_eq!(pool.engine.reply(&request).await["Status"], "SUCCESS");
}

#[tokio::test]
async fn of_two_keys_that_start_together_on_an_empty_store_one_wins() {
    let pool = Pool::with_store().await;
    let (one, other) = tokio::join!(worker(&pool, &[KEY]), worker(&pool, &[OTHER_KEY]));
    let (winner, loser) = eventually("one to be refused", async || {
        for (winner, loser) in [(&one, &other), (&other, &one)] {
            if loser.readiness().await["Obstacles"].to_string().contains(WRONG_KEY) {
                return Some((winner, loser));
            }
        }
        None
    })
    .await;
    winner.until_ready().await;
    assert_answers(&pool).await;
    assert_never_ready(&[loser]).await;
    assert_eq!(rows(&pool, "key_rings").await, 1);
}

#[tokio::test]
async fn a_rolling_rotation_keeps_every_worker_ready_and_shuts_the_old_key_out() {
    let pool = Pool::with_store().await;
    let mut old = pool.worker("").await;
    for keys in [&[KEY, OTHER_KEY][..], &[OTHER_KEY, KEY], &[OTHER_KEY]] {
        let (logged, new) = (old.log().len(), worker(&pool, keys).await);
        new.until_ready().await;
        for _ in 0..4 {
            assert_answers(&pool).await;
        }
        // Long enough for the old worker to have checked the new one's keys.
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        assert!(!old.log()[logged..].contains("store.encryption_keys"), "{keys:?}");
        assert_eq!(old.readiness().await["Ready"], true);
        old.signal(rustix::process::Signal::TERM);
        old.exit().await;
        old = new;
    }
    assert_answers(&pool).await;
    until_obstacle(&worker(&pool, &[KEY]).await, WRONG_KEY).await;
}

#[tokio::test]
async fn a_key_that_running_workers_lack_cannot_be_put_first() {
    let pool = Pool::with_store().await;
    let mut running = pool.worker("").await;
    let hasty = worker(&pool, &[OTHER_KEY, KEY]).await;
    until_obstacle(&hasty, "add a new key last everywhere").await;
    assert_never_ready(&[&hasty]).await;
    assert_answers(&pool).await;

    running.kill().await;
    hasty.until_ready().await;
}

#[tokio::test]
async fn a_key_that_is_declared_lost_lets_a_new_one_in() {
    let pool = Pool::with_store().await;
    let holder = pool.worker("").await;
    assert_answers(&pool).await;
    let config = with_keys(&pool.worker_config(""), &[OTHER_KEY]);
    let findings = doctor(&config).await;
    let id = &findings.split_once("that key's id is ").expect(&findings).1[..8];

    let config = config.replace("[store]\n", &format!("[store]\nlost_keys = ['{id}']\n"));
    let mut successor = pool.sandbox.start("worker", &config).await;
    until_obstacle(&holder, WRONG_KEY).await;
    assert_answers(&pool).await;
    drop(holder);
    successor.kill().await;
    // The setting is needed only once.
    worker(&pool, &[OTHER_KEY]).await.until_ready().await;
}

#[tokio::test]
async fn sqlite_without_its_key_file_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.start("dev", "").await.kill().await;
    std::fs::remove_file(sandbox.path("stackhand.db.keys")).unwrap();
    assert_has(sandbox.run(&["dev"]).await.exited(1).stderr, WRONG_KEY);
}
