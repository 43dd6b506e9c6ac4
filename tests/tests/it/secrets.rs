//! Signatures and NoEcho values stay out of logs, lists and the database.

use serde_json::{Value, json};

use crate::support::{Engine, KEY, Pool, Respond, Sandbox, assert_has, merged, returning, until};

const DEBUG_LOG: &str = "[log]\nlevel = 'debug'\n";

#[track_caller]
fn assert_lacks(text: impl ToString, secret: &str) {
    let text = text.to_string();
    assert!(!text.is_empty() && !text.contains(secret), "{secret:?} is in {text}");
}

#[tokio::test]
async fn case_25_a_signature_reaches_no_handler_log_error_or_view() {
    let pool = Pool::with_store().await;
    let closed = format!("http://127.0.0.1:{}", crate::support::free_port());
    let handler = "[[handler]]\ntype = 'Custom::Loud'\nkind = 'exec'\ncommand = ['sh', '-c', 'tee -a seen >&2; env >> seen; exit 1']\n";
    let (worker, dispatcher) =
        (pool.worker_for(&closed, &format!("{handler}{DEBUG_LOG}")).await, pool.dispatcher().await);

    let loud = json!({"ResourceType": "Custom::Loud", "InnerResponseURL": pool.engine.new_url("ros"), "IntranetResponseURL": pool.engine.new_url("ros")});
    let refused = pool.engine.ros(loud.clone());
    let unreachable = pool.engine.ros(merged(
        loud,
        json!({"ResponseURL": pool.engine.new_url("ros").replace(&pool.engine.url, &closed)}),
    ));
    let unreadable = pool.engine.ros(json!({"RequestType": "Destroy"}));
    pool.engine.script(&refused, [Respond::Status(403)]);
    for request in [&refused, &unreachable, &unreadable] {
        pool.broker.publish(request).await;
    }
    pool.broker.publish_bytes(refused.to_string().trim_end_matches('}').as_bytes(), &[]).await.unwrap();

    let api = dispatcher.api();
    let list = async |path, name| api.get(path).await[name].as_array().unwrap().clone();
    let send_errors = async || {
        list("/v1/operations", "Operations").await.iter().filter(|one| one["ReplyError"].is_string()).count()
    };
    until("both replies to fail", async || send_errors().await == 2).await;
    until("both dead letters", async || list("/v1/dead-letters", "DeadLetters").await.len() == 2).await;
    let mut shown = vec![worker.log(), dispatcher.log(), worker.metrics().await, pool.sandbox.read("seen")];
    for one in list("/v1/operations", "Operations").await {
        shown.push(
            api.get(&format!("/v1/operations/{}?reveal=true", one["RequestId"].as_str().unwrap()))
                .await
                .to_string(),
        );
    }
    for one in list("/v1/dead-letters", "DeadLetters").await {
        let letter = api.get(&format!("/v1/dead-letters/{}", one["Id"].as_str().unwrap())).await;
        assert_has(&letter["Message"], "ResponseURL");
        shown.push(letter.to_string());
    }
    assert_has(worker.log(), "LogicalResourceId");
    shown.into_iter().for_each(|text| assert_lacks(text, Engine::SIGNATURE.split('%').next().unwrap()));
}

#[tokio::test]
async fn case_26_no_echo_data_is_masked_unless_asked_for_and_is_not_in_the_database() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", DEBUG_LOG).await;
    let api = dev.api();
    for dialect in ["ros", "cloudformation"] {
        let secret = returning(json!({"Data": {"pw": "canary"}, "NoEcho": true}));
        let operation = api.run(merged(secret, json!({"Dialect": dialect}))).await;
        let id = operation["RequestId"].as_str().unwrap();
        assert_eq!((&operation["Data"], &operation["NoEcho"]), (&json!({"pw": "*****"}), &json!(true)));
        assert_lacks(api.show(id).await, "canary");
        assert_lacks(sandbox.run(&["ops", "show", id, "--url", &dev.url]).await.exited(0).stdout, "canary");
        let revealed =
            sandbox.run(&["ops", "show", id, "--reveal", "--json", "--url", &dev.url]).await.json();
        assert_eq!(revealed["Data"]["pw"], "canary");
    }
    let files = ["stackhand.db", "stackhand.db-wal"].map(|name| std::fs::read(sandbox.path(name)).unwrap());
    let database = String::from_utf8_lossy(&files.concat()).into_owned();
    assert!(database.contains("Test::Puppet") && !database.contains("canary"));
    for text in [api.get("/v1/operations").await.to_string(), dev.log(), dev.metrics().await] {
        assert_lacks(text, "canary");
    }
}

#[tokio::test]
async fn a_child_process_gets_its_own_env_and_none_of_the_workers() {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", "[[handler]]\ntype = 'Custom::Env'\nkind = 'exec'\ncommand = ['sh', '-c', 'env > seen']\nenv = { Mixed_Case = 'own' }");
    let mut send =
        sandbox.command(&["send", "create", "--token", "queue:a", "--type", "Custom::Env", "-c", "s.toml"]);
    crate::support::Output::of(send.env("STACKHAND__STORE__ENCRYPTION_KEYS", KEY)).await.exited(0);
    assert_has(sandbox.read("seen"), "Mixed_Case=own");
    for secret in ["STACKHAND", "AWS_SECRET"] {
        assert_lacks(sandbox.read("seen"), secret);
    }
}

#[tokio::test]
async fn both_kinds_of_key_rotate_under_a_pending_operation() {
    let pool = Pool::with_store().await;
    pool.broker.declare().await;
    let (old, new) = (format!("'{KEY}'"), "'another key for tests, also with no secret'");
    let config = pool.database.as_ref().unwrap().dispatcher_config(&pool.broker.url);
    let before = pool.sandbox.start("dispatcher", &config).await;
    let submit = || json!({"ServiceToken": pool.broker.token(), "Timeout": 600});
    let (id, untouched) = (before.api().submit(submit()).await, before.api().submit(submit()).await);
    let mut requests: Vec<Value> = Vec::new();
    for _ in 0..2 {
        requests.push(serde_json::from_slice(&pool.broker.take_from(&pool.broker.queue).await.0).unwrap());
    }
    let request = requests.into_iter().find(|request| request["RequestId"] == id).unwrap();
    let path = request["ResponseURL"].as_str().unwrap().replace(&before.url, "");
    // Otherwise the next dispatcher would publish it again, and so seal it with the new key.
    let is_published =
        async || before.api().show(&untouched).await["Timeline"].to_string().contains("published");
    until("the confirm to be recorded", is_published).await;
    drop(before);

    let reply = merged(request, json!({"Status": "SUCCESS", "PhysicalResourceId": "p"}));
    let during = pool.sandbox.start("dispatcher", &config.replace(&old, &format!("{new}, {old}"))).await;
    assert_eq!(during.api().post(&path, &reply).await.0, 200);
    drop(during);

    let after = pool.sandbox.start("dispatcher", &config.replace(&old, new)).await;
    assert_eq!(after.api().show(&id).await["Status"], "SUCCESS");
    assert_eq!(after.api().post(&path, &reply).await.1["code"], "bad_signature");
    let stale = after.api().request(reqwest::Method::GET, &format!("/v1/operations/{untouched}"));
    assert_has(&crate::support::Api::send(stale).await.1["detail"], "not among store.encryption_keys");
}

#[tokio::test]
async fn the_output_of_a_hung_handler_shows_only_on_reveal() {
    let sandbox = Sandbox::new();
    let handler = "[[handler]]\ntype = 'Custom::Hang'\nkind = 'exec'\ncommand = ['sh', '-c', 'echo canary >&2; sleep 999']";
    let dev = sandbox.start("dev", &format!("[worker]\nlease = '4s'\n{handler}")).await;
    let id = dev.api().submit(json!({"ResourceType": "Custom::Hang", "Timeout": 600})).await;
    let revealed = async || dev.api().get(&format!("/v1/operations/{id}?reveal=true")).await;
    until("its output", async || revealed().await["Output"] == "canary\n").await;
    assert_lacks(dev.api().show(&id).await, "canary");
}
