//! A worker as the endpoint of a ROS web token, with the test as ROS.

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use super::site::Site;
use crate::support::{
    Api, Broker, Engine, Output, Process, Sandbox, assert_has, free_port, http, merged, new_database,
    peer_path, until,
};

/// As a load balancer would publish it. Nothing is sent there.
const URL: &str = "https://hooks.test";
const OPEN: &str = "[[worker.endpoint]]\ntoken = 'web:https://hooks.test/later'\n\
                    [[worker.endpoint]]\ntoken = 'web[sync]:https://hooks.test/now'\n";

async fn call(worker: &Process, path: &str, request: &Value) -> (u16, Value) {
    worker.api().post(path, request).await
}

/// A request that waits for the file `gate`.
fn gated(engine: &Engine, sandbox: &Sandbox) -> Value {
    engine.ros(
        json!({"ResourceProperties": {"Gate": sandbox.path("gate"), "Journal": sandbox.path("journal")}}),
    )
}

/// A worker on a queue of its own, with both open endpoints and `more` in its `[worker]` section.
async fn open_worker(more: &str) -> (Engine, Sandbox, Process) {
    let (broker, engine, sandbox) = (Broker::shared().await, Engine::start().await, Sandbox::new());
    let worker = sandbox.start("worker", &format!("{}{more}\n{OPEN}", broker.worker_config(&engine))).await;
    (engine, sandbox, worker)
}

/// Signs as the check in docs/reference/web-tokens.md expects, with Python's JSON and HMAC.
async fn signed(request: &Value, key: &str, path: &str, age_seconds: u32) -> Value {
    const SIGN: &str = r#"
import hashlib, hmac, json, sys, time
request, key, url, age = json.loads(sys.argv[1]), *sys.argv[2:]
date = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - int(age)))
digest = hashlib.md5(json.dumps(request, sort_keys=True).encode()).hexdigest()
text = "\n".join(["POST", "application/json", digest, date, url])
print(json.dumps({**request, "Signature": {"Date": date, "Value": hmac.digest(key.encode(), text.encode(), "sha1").hex()}}))
"#;
    let mut python = Command::new(peer_path("venv/bin/python"));
    python.args(["-c", SIGN, &request.to_string(), key, &format!("{URL}{path}"), &age_seconds.to_string()]);
    Output::of(&mut python).await.exited(0).json()
}

#[tokio::test]
async fn only_a_fresh_call_signed_with_one_of_the_keys_reaches_a_handler() {
    let (broker, engine, sandbox) = (Broker::shared().await, Engine::start().await, Sandbox::new());
    let config = format!(
        "{}[[worker.endpoint]]\ntoken = 'web:{URL}/ros'\nsign_keys = ['new', 'old']\n\
         [[handler]]\ntype = 'Test::*Spy'\nkind = 'exec'\ncommand = ['sh', '-c', 'cat >> seen']",
        broker.worker_config(&engine)
    );
    let worker = sandbox.start("worker", &config).await;
    let spied = || engine.ros(json!({"ResourceType": "Test::Spy", "ResourceProperties": {"Text": "é界"}}));

    let request = spied();
    let altered = merged(signed(&request, "new", "/ros", 0).await, json!({"RequestType": "Delete"}));
    for (body, cause) in [
        (request.clone(), "no Signature"),
        (signed(&request, "other", "/ros", 0).await, "does not match"),
        (signed(&request, "new", "/other", 0).await, "does not match"),
        (altered, "does not match"),
        (signed(&request, "new", "/ros", 1000).await, "15 minutes"),
    ] {
        let (status, problem) = call(&worker, "/ros", &body).await;
        assert_eq!(status, 403);
        assert_has(&problem["detail"], cause);
    }
    for key in ["new", "old"] {
        let request = signed(&spied(), key, "/ros", 0).await;
        assert_eq!(call(&worker, "/ros", &request).await.0, 200);
        assert_eq!(engine.reply(&request).await["Status"], "SUCCESS");
    }
    let seen = sandbox.read("seen");
    assert!(seen.matches("Test::Spy").count() == 2 && !seen.contains("Signature"), "{seen}");
    assert_eq!(worker.metric("stackhand_endpoint_calls_total{result=\"unauthenticated\"}").await, 5.0);
    assert_eq!(worker.metric("stackhand_endpoint_calls_total{result=\"accepted\"}").await, 2.0);
}

#[tokio::test]
async fn a_header_can_authenticate_and_come_from_the_environment() {
    let (sandbox, engine, port) = (Sandbox::new(), Engine::start().await, free_port());
    let config =
        format!("[worker]\nlisten = '127.0.0.1:{port}'\n[[worker.endpoint]]\ntoken = 'web[sync]:{URL}/ros'");
    let file = sandbox.write("dev.toml", config);
    let mut command = sandbox.command(&["dev", "-c", file.to_str().unwrap()]);
    command.env("STACKHAND__DISPATCHER__LISTEN", "127.0.0.1:0").stderr(std::process::Stdio::null());
    let _dev = command
        .env("STACKHAND__WORKER__ENDPOINT[0]__HEADERS__AUTHORIZATION", "Bearer right")
        .spawn()
        .unwrap();
    let url = format!("http://127.0.0.1:{port}");
    until("the endpoint", async || http().get(format!("{url}/healthz")).send().await.is_ok()).await;

    let request = engine.ros(json!({}));
    assert_eq!(Api::new(&url).post("/ros", &request).await.0, 403);
    for (token, status) in [("wrong", 403), ("right2", 403), ("right", 200)] {
        assert_eq!(Api::new(&url).with_token(token).post("/ros", &request).await.0, status);
    }
}

#[tokio::test]
async fn an_unsafe_or_unusable_endpoint_is_refused_at_start() {
    let sandbox = Sandbox::new();
    let token = format!("token = 'web:{URL}/ros'\n");
    for (listen, block, cause) in [
        ("0.0.0.0:0", token.clone(), "set `sign_keys` or `headers`"),
        ("0.0.0.0:0", format!("{token}sign_keys = ['']"), "empty key"),
        ("0.0.0.0:0", format!("{token}headers = {{ A = ' ' }}"), "`headers.A` is empty"),
        ("127.0.0.1:0", format!("{token}headers = {{ Host = 'a' }}"), "Host cannot be set"),
        ("127.0.0.1:0", format!("{token}queue = 'queue:other'"), "one of worker.queues"),
        ("127.0.0.1:0", format!("{token}[[worker.endpoint]]\n{token}"), "same path"),
        ("127.0.0.1:0", format!("token = '{URL}/metrics'"), "is taken"),
        ("127.0.0.1:0", "token = 'queue:a'".to_owned(), "must be a web token"),
    ] {
        let config = format!(
            "[amqp]\nurl = 'amqp://127.0.0.1:1'\n[worker]\nlisten = '{listen}'\nqueues = ['queue:a']\n\
             [[worker.endpoint]]\n{block}"
        );
        sandbox.write("worker.toml", config);
        let said = sandbox.run(&["worker", "-c", "worker.toml"]).await.exited(2).stderr;
        assert!(said.contains("worker.endpoint[") && said.contains(cause), "{said}");
    }
}

#[tokio::test]
async fn a_call_that_could_never_be_answered_is_refused_at_once() {
    let (engine, _sandbox, worker) = open_worker("").await;
    for (changes, status, cause) in [
        (json!({"RequestType": "Read"}), 400, "RequestType"),
        (json!({"ResponseURL": null}), 400, "ResponseURL"),
        (json!({"ResponseURL": "http://127.0.0.1:1/a"}), 400, "worker.allow_response_urls"),
        (json!({"Text": "x".repeat(1 << 20)}), 413, "limits.request_size"),
    ] {
        let (answered, problem) = call(&worker, "/later", &engine.ros(changes)).await;
        assert_eq!(answered, status);
        assert_has(&problem["detail"], cause);
    }
    let at = |path: &str| format!("{}{path}", worker.url);
    for (request, status) in [
        (http().post(at("/later")).body("{"), 400),
        (http().post(at("/later")).json(&engine.ros(json!({}))).header("origin", URL), 403),
        (http().get(at("/later")), 405),
        (http().post(at("/other")), 404),
    ] {
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn an_accepted_request_outlives_the_worker_that_took_the_call() {
    let (engine, sandbox, mut worker) = open_worker("concurrency = 1").await;
    let requests = [(); 3].map(|()| gated(&engine, &sandbox));
    for request in &requests {
        assert_eq!(call(&worker, "/later", request).await.0, 200);
    }
    worker.restart().await;
    sandbox.write("gate", "");
    for request in &requests {
        assert_eq!(engine.reply(request).await["Status"], "SUCCESS");
    }
}

#[tokio::test]
async fn without_its_queue_a_worker_accepts_nothing_but_still_answers_inline() {
    let (mut site, engine, sandbox) = (Site::alibaba().await, Engine::start().await, Sandbox::new());
    site.queue += "-absent";
    let config = site.worker_config(&engine.url, "") + OPEN;
    let unreachable = config.replace(&site.url, &format!("http://127.0.0.1:{}", free_port()));
    for (config, status, cause) in [(unreachable, 500, "no answer"), (config, 424, "QueueNotExist")] {
        let worker = sandbox.spawn("worker", &config).await;
        let (answered, problem) = call(&worker, "/later", &engine.ros(json!({}))).await;
        assert_eq!(answered, status);
        assert_has(&problem["detail"], cause);
        assert_eq!(call(&worker, "/now", &engine.ros(json!({}))).await.1["Status"], "SUCCESS");
    }
}

#[tokio::test]
async fn a_sync_call_is_answered_inline_and_nothing_goes_to_its_response_url() {
    let (engine, sandbox, worker) = open_worker("").await;
    let script =
        json!({"ResourceProperties": {"A": 2, "B": 3, "Polls": 1, "Journal": sandbox.path("journal")}});
    let request = engine.ros(script);
    let (status, reply) = call(&worker, "/now", &request).await;
    assert_eq!((status, &reply["Data"]["Sum"], &reply["RequestId"]), (200, &json!(5), &request["RequestId"]));
    assert_eq!(call(&worker, "/now", &request).await.1, reply);
    assert_eq!(sandbox.journal("start").len(), 2, "one call, and one after IN_PROGRESS");

    for url in [json!(null), json!(""), json!("http://127.0.0.1:1/nobody")] {
        assert_eq!(
            call(&worker, "/now", &engine.ros(json!({"ResponseURL": url}))).await.1["Status"],
            "SUCCESS"
        );
    }
    let (status, failed) =
        call(&worker, "/now", &engine.ros(json!({"ResourceProperties": {"Panic": "oops"}}))).await;
    assert_eq!((status, &failed["Status"]), (200, &json!("FAILED")));
    assert!(engine.posts(&request).is_empty());
}

#[tokio::test]
async fn a_sync_call_whose_handler_hangs_gets_a_failure_in_time() {
    let (engine, sandbox, worker) = open_worker("").await;
    let (status, reply) = call(&worker, "/now", &gated(&engine, &sandbox)).await;
    assert_eq!((status, &reply["Status"]), (200, &json!("FAILED")));
    assert_has(&reply["Reason"], "deadline of 10s");
}

#[tokio::test]
async fn a_full_or_draining_worker_passes_on_the_reply_of_another() {
    let (broker, engine, sandbox) = (Broker::shared().await, Engine::start().await, Sandbox::new());
    let database = new_database().await;
    let config = format!(
        "{}{}concurrency = 1\ndrain = '80s'\n{OPEN}",
        database.config(),
        broker.worker_config(&engine)
    );
    let mut front = sandbox.start("worker", &config).await;
    let long = gated(&engine, &sandbox);
    assert_eq!(call(&front, "/later", &long).await.0, 200);
    until("the slot to be taken", async || !sandbox.journal("start").is_empty()).await;
    let other = sandbox.start("worker", &config).await;

    let request = engine.ros(json!({}));
    let (_, reply) = call(&front, "/now", &request).await;
    assert_eq!(reply["Data"]["Pid"], other.pid, "{reply}");

    front.signal(Signal::TERM);
    until("the worker to drain", async || front.readiness().await["Ready"] == false).await;
    assert_eq!(call(&front, "/now", &engine.ros(json!({}))).await.1["Data"]["Pid"], other.pid);
    let queued = engine.ros(json!({}));
    assert_eq!(call(&front, "/later", &queued).await.0, 200);
    assert_eq!(engine.reply(&queued).await["Data"]["Pid"], other.pid);

    sandbox.write("gate", "");
    assert_eq!(engine.reply(&long).await["Data"]["Pid"], front.pid);
    assert!(front.exit().await.success());

    let dispatcher = sandbox.start("dispatcher", &database.dispatcher_config(&broker.url)).await;
    let timeline =
        dispatcher.api().show(request["RequestId"].as_str().unwrap()).await["Timeline"].to_string();
    assert!(timeline.contains("sync-caller") && !timeline.contains("allow_response_urls"), "{timeline}");
}

#[tokio::test]
async fn a_draining_worker_with_no_store_finishes_its_sync_calls_and_turns_new_ones_away() {
    let (engine, sandbox, mut worker) = open_worker("").await;
    let request = gated(&engine, &sandbox);
    let ((_, reply), ()) = tokio::join!(call(&worker, "/now", &request), async {
        until("the call", async || !sandbox.journal("start").is_empty()).await;
        worker.signal(Signal::TERM);
        until("the worker to drain", async || worker.readiness().await["Ready"] == false).await;
        assert_eq!(call(&worker, "/now", &engine.ros(json!({}))).await.0, 500);
        sandbox.write("gate", "");
    });
    assert_eq!(reply["Status"], "SUCCESS");
    assert!(worker.exit().await.success());
}

#[tokio::test]
async fn with_its_store_down_a_worker_runs_no_sync_call() {
    let (broker, engine, sandbox) = (Broker::shared().await, Engine::start().await, Sandbox::new());
    let store = crate::support::Database { url: format!("postgres://postgres@127.0.0.1:{}/a", free_port()) };
    let worker =
        sandbox.spawn("worker", &format!("{}{}{OPEN}", store.config(), broker.worker_config(&engine))).await;
    assert_eq!(call(&worker, "/now", &gated(&engine, &sandbox)).await.0, 500);
    assert!(sandbox.journal("start").is_empty());
}
