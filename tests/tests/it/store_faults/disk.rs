//! A database whose disk is really full.

use std::io::Write;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::{assert_never_ready, assert_serves, pool_on, until_obstacle};
use crate::support::{Output, Pool, PrivateServer, Process, Sandbox, operation, until};

/// Set in a test that runs in a mount namespace, to the folder that it may mount a disk on.
const DISK: &str = "STACKHAND_TEST_DISK";
const NO_WRITES: &str = "the store takes no writes";

/// Runs the calling test again in a mount namespace of its own, so that its disk cannot outlive it.
/// Returns the disk there, and `None` here once that run has passed.
async fn small_disk() -> Option<PathBuf> {
    let is_root = rustix::process::geteuid().is_root();
    if let Some(disk) = std::env::var_os(DISK) {
        // Under root, PostgreSQL runs as nobody, and wants to own a tablespace's folder.
        let options = if is_root { "size=48m,mode=700,uid=65534" } else { "size=48m,mode=700" };
        Output::of(Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&disk))
            .await
            .exited(0);
        return Some(disk.into());
    }
    let (folder, test) = (TempDir::new().unwrap(), std::thread::current().name().unwrap().to_owned());
    let mut again = Command::new("unshare");
    again.args(if is_root { &["--mount"][..] } else { &["--mount", "--map-current-user", "--keep-caps"] });
    again.arg(std::env::current_exe().unwrap()).args(["--exact", &test]).env(DISK, folder.path());
    let output = again.output().await.unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains(" 1 passed"), "{printed}");
    None
}

fn fill(disk: &Path) {
    let mut filler = std::fs::File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
}

/// Room for a heartbeat and a few rows, which must not pass for recovery.
fn free_a_little(disk: &Path) {
    let filler = std::fs::File::options().write(true).open(disk.join("filler")).unwrap();
    filler.set_len(filler.metadata().unwrap().len() - (64 << 10)).unwrap();
}

fn bulky() -> Value {
    json!({"ResourceProperties": {"Padding": "x".repeat(100_000)}})
}

async fn submit_until_refused(dispatcher: &Process) {
    until("a submission to be refused", async || {
        let (status, answer) = dispatcher.api().post("/v1/operations", &operation(bulky())).await;
        assert!(status == 202 || answer["code"] == "store_unavailable", "{answer}");
        status == 503
    })
    .await;
}

#[tokio::test]
async fn with_postgres_on_a_full_disk_nobody_is_ready_until_there_is_room() {
    let Some(disk) = small_disk().await else { return };
    let server = PrivateServer::postgres("").await;
    server.database().execute(format!("CREATE TABLESPACE small LOCATION '{}'", disk.display())).await;
    server.database().execute("CREATE DATABASE cramped TABLESPACE small".into()).await;
    let pool: Pool = pool_on(format!("postgres://postgres@127.0.0.1:{}/cramped", server.port)).await;
    let dispatcher = pool.dispatcher().await;
    let worker = pool.worker_for(&dispatcher.url, "").await;
    assert_serves(&pool, &dispatcher).await;

    fill(&disk);
    let requests: Vec<_> = (0..20).map(|_| pool.engine.cloudformation(bulky())).collect();
    join_all(requests.iter().map(|request| pool.broker.publish(request))).await;
    submit_until_refused(&dispatcher).await;
    let latecomer = pool.sandbox.spawn("worker", &pool.worker_config("")).await;
    let processes = [&worker, &dispatcher, &latecomer];
    join_all(processes.map(|process| until_obstacle(process, "No space left on device"))).await;
    free_a_little(&disk);
    assert_never_ready(&processes).await;

    std::fs::remove_file(disk.join("filler")).unwrap();
    join_all(processes.map(Process::until_ready)).await;
    for request in &requests {
        assert_eq!(pool.engine.reply(request).await["Status"], "SUCCESS");
    }
}

#[tokio::test]
async fn with_sqlite_on_a_full_disk_dev_is_not_ready_until_there_is_room() {
    let Some(disk) = small_disk().await else { return };
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", &format!("[store]\nurl = 'sqlite://{}/store.db'", disk.display())).await;
    let before = dev.api().submit(json!({"Timeout": 600, "ResourceProperties": sandbox.gated()})).await;
    sandbox.until_started(1).await;

    fill(&disk);
    submit_until_refused(&dev).await;
    until_obstacle(&dev, NO_WRITES).await;
    free_a_little(&disk);
    assert_never_ready(&[&dev]).await;

    std::fs::remove_file(disk.join("filler")).unwrap();
    dev.until_ready().await;
    sandbox.open_gate();
    assert_eq!(dev.api().finished(&before).await["Status"], "SUCCESS");
    assert_eq!(dev.api().run(bulky()).await["Status"], "SUCCESS");
}
