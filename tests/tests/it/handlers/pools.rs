//! Warm processes, and what a misbehaving call can do to them.

use serde_json::json;

use super::{Fleet, create, handler, send};
use crate::support::{assert_has, eventually, is_alive, until};

const PYTHON: &str = r#"
import os, subprocess, sys, time
def handler(request):
    p = request["ResourceProperties"]
    do = p.get("Do")
    print("stray", do, sys.stdin.read())
    if do == "crash": os.write(2, b"last words\n"); os._exit(3)
    if do == "hang":
        open("child", "w").write(str(subprocess.Popen(["sleep", "99"]).pid)); time.sleep(99)
    if do == "slow": open("slow", "w").close(); time.sleep(1.5)
    if do == "throw": raise ValueError("no good")
    if do == "hog": bytearray(2 << 30)
    if do == "huge": return {"Data": {"x": "x" * (2 << 20)}}
    if do == "secret": print("it is can" + "ary"); return {"NoEcho": True, "Data": {"pw": "canary"}}
    return {"Data": {"pid": os.getpid(), "p": p, "key": os.environ.get("AWS_SECRET_ACCESS_KEY", "unset")}}
"#;

const NODE: &str = r#"
const fs = require("fs"), sleep = (ms) => new Promise((done) => setTimeout(done, ms));
exports.handler = async (request) => {
  const p = request.ResourceProperties;
  console.log("stray", p.Do, JSON.stringify(request).length);
  if (p.Do === "crash") { fs.writeSync(2, "last words\n"); process.exit(3); }
  if (p.Do === "hang") { fs.writeFileSync("child", `${require("child_process").spawn("sleep", ["99"]).pid}`); await sleep(99000); }
  if (p.Do === "slow") { fs.writeFileSync("slow", ""); await sleep(1500); }
  if (p.Do === "throw") throw new Error("no good");
  if (p.Do === "hog") Buffer.alloc(2 ** 31 - 1);
  if (p.Do === "huge") return { Data: { x: "x".repeat(2 << 20) } };
  if (p.Do === "secret") { console.log("it is canary"); return { NoEcho: true, Data: { pw: "canary" } }; }
  return { Data: { pid: process.pid, p, key: process.env.AWS_SECRET_ACCESS_KEY ?? "unset" } };
};
"#;

fn puppets(keys: &str) -> [crate::support::Sandbox; 2] {
    ["python", "node"].map(|kind| {
        handler(
            &format!("kind = '{kind}'\nentry = 'index.handler'\n{keys}"),
            &[("index.py", PYTHON), ("index.js", NODE)],
        )
    })
}

#[tokio::test]
async fn a_process_stays_warm_and_a_bad_call_harms_only_itself() {
    for sandbox in puppets("processes = 1\nmemory = '1GiB'") {
        let fleet = Fleet::start(&sandbox).await;
        let first = fleet.create(json!({})).await;
        assert_eq!(first["Data"]["key"], "unset", "{first}");
        assert_has(&fleet.create(json!({"Do": "throw"})).await["Reason"], "Error: no good");
        assert_has(&fleet.create(json!({"Do": "huge"})).await["Reason"], "limits.handler_output");
        assert_eq!(fleet.create(json!({})).await["Data"]["pid"], first["Data"]["pid"]);
        assert_eq!(fleet.create(json!({"Do": "hog"})).await["Status"], "FAILED");
        let crashed = fleet.create(json!({"Do": "crash"})).await;
        assert_has(&crashed["Reason"], "exited with status 3");
        assert_has(&crashed["Reason"], "last words");
        assert_eq!(fleet.create(json!({})).await["Status"], "SUCCESS");
    }
}

#[tokio::test]
async fn output_is_logged_with_its_request_id_and_without_secrets() {
    for sandbox in puppets("").into_iter().chain(puppets("process_concurrency = 4")) {
        let fleet = Fleet::start(&sandbox).await;
        fleet.ask(json!({"Do": "secret"}), json!({"RequestId": "r-77"})).await;
        let log = fleet.0.log();
        assert_has(log.lines().find(|line| line.contains("it is *****")).expect(&log), "r-77");
        assert!(!log.contains("canary"));
    }
}

#[tokio::test]
async fn a_crash_in_a_shared_process_does_not_fail_its_neighbour() {
    for sandbox in puppets("processes = 1\nprocess_concurrency = 2") {
        let fleet = Fleet::start(&sandbox).await;
        let crash = async {
            until("the slow call", async || sandbox.path("slow").exists()).await;
            fleet.create(json!({"Do": "crash"})).await
        };
        let (slow, crashed) = tokio::join!(fleet.create(json!({"Do": "slow"})), crash);
        assert_eq!((&slow["Status"], &crashed["Status"]), (&json!("SUCCESS"), &json!("FAILED")));
    }
}

#[tokio::test]
async fn a_grandchild_dies_with_a_killed_worker() {
    for sandbox in puppets("") {
        let mut fleet = Fleet::start(&sandbox).await;
        let child = tokio::select! {
            reply = fleet.create(json!({"Do": "hang"})) => panic!("{reply}"),
            child = eventually("the child", async || Some(sandbox.read("child")).filter(|pid| !pid.is_empty())) => child,
        };
        assert!(is_alive(&child));
        fleet.0.kill().await;
        until("the child to die", async || !is_alive(&child)).await;
    }
}

#[tokio::test]
async fn large_numbers_come_back_exact() {
    let [python, node] = puppets("");
    let integer = r#"{"n":123456789012345678901234567890,"s":"12345678901234567890"}"#;
    for (sandbox, properties) in
        [(&python, integer), (&node, integer), (&python, r#"{"n":0.12345678901234567890123}"#)]
    {
        assert_eq!(
            send(sandbox, "create", properties, &[]).await.json()["Data"]["p"].to_string(),
            properties
        );
    }
}

#[tokio::test]
async fn case_10_a_missing_module_or_program_fails_with_the_cause() {
    for keys in [
        "kind = 'python'\nentry = 'a.h'",
        "kind = 'node'\nentry = 'a.h'",
        "kind = 'exec'\ncommand = ['absent']",
    ] {
        let sandbox = handler(keys, &[("a.py", "import absent"), ("a.js", "require('absent')")]);
        assert_has(&create(&sandbox, json!({})).await["Reason"], "absent");
    }
}

#[tokio::test]
async fn exec_ends_when_the_child_does_though_it_ignores_stdin_and_leaves_its_pipes_open() {
    let script = r#"sleep 999 & echo $! > child; echo '{"Data": {"a": 1}}'"#;
    let sandbox = handler("kind = 'exec'\ncommand = ['sh', 'h.sh']", &[("h.sh", script)]);
    assert_eq!(create(&sandbox, json!({"Big": "x".repeat(100_000)})).await["Data"], json!({"a": 1}));
    until("the child to die", async || !is_alive(&sandbox.read("child"))).await;
}

#[tokio::test]
async fn a_key_that_does_not_fit_its_kind_is_named() {
    for (keys, message) in [
        ("kind = 'exec'\ncommand = ['x']\nentry = 'a.b'", "`entry` does not apply to kind \"exec\""),
        ("kind = 'python'", "`entry` is required"),
        ("kind = 'python'\nentry = 'a.b'\nstyle = 'kyku'", "`style` \"kyku\" does not fit"),
        ("kind = 'http'\nurl = 'ftp://x'", "`url` must be"),
    ] {
        assert_has(
            handler(keys, &[]).run(&["config", "check", "-c", "s.toml"]).await.exited(2).stderr,
            message,
        );
    }
}
