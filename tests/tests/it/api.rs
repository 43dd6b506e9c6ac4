//! The dispatcher's HTTP API and its correlator.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Api, Pool, Process, Sandbox, assert_has, merged, operation, until};

fn code((status, problem): (u16, Value)) -> (u16, String) {
    (status, problem["code"].as_str().unwrap_or_default().to_owned())
}

#[tokio::test]
async fn a_bad_submission_is_refused_with_its_field_and_cause() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "").await;
    let api = dev.api();
    for (changes, field, cause) in [
        (json!({"ServiceToken": null}), "ServiceToken", "is missing"),
        (json!({"ServiceToken": "resources"}), "ServiceToken", "must start with queue:"),
        (json!({"RequestType": "create"}), "RequestType", "Create, Update or Delete"),
        (json!({"RequestType": "Update"}), "PhysicalResourceId", "is required on Update"),
        (json!({"LogicalResourceId": ""}), "LogicalResourceId", "is empty"),
        (json!({"ResourceProperties": "{}"}), "ResourceProperties", "an object, not a string"),
        (json!({"Timeout": 0}), "Timeout", "from 1 to 43200 seconds"),
        (json!({"Timeout": 3601, "Dialect": "cloudformation"}), "Timeout", "from 1 to 3600 seconds"),
        (json!({"Timeout": "30s"}), "Timeout", "a number of seconds"),
        (json!({"Dialect": "terraform"}), "Dialect", "ros or cloudformation"),
        (json!({"request_id": "a"}), "request_id", "must be spelled RequestId"),
        (json!({"RequestId": ".."}), "RequestId", "cannot be"),
        (json!({"ResponseURL": "http://127.0.0.1:1/"}), "ResponseURL", "is set by Stackhand"),
    ] {
        let (status, problem) = api.post("/v1/operations", &operation(changes)).await;
        assert_eq!(
            (status, &problem["code"], &problem["field"]),
            (400, &json!("invalid_request"), &json!(field)),
            "{problem}"
        );
        assert_has(&problem["detail"], cause);
    }
    for (body, status, cause) in [
        ("{\"ServiceToken\": ".to_owned(), 400, "not valid JSON"),
        ("[".repeat(100_000), 400, "limits.nesting"),
        (operation(json!({"Pad": "x".repeat(3 << 20)})).to_string(), 413, "limits.request_size"),
        // It fits now, but would not with its URLs.
        (operation(json!({"Pad": "x".repeat((1 << 20) - 200)})).to_string(), 413, "limits.request_size"),
    ] {
        let (answered, problem) = Api::send(api.request(Method::POST, "/v1/operations").body(body)).await;
        assert_eq!(answered, status);
        assert_has(&problem["detail"], cause);
    }
    assert_eq!(api.post("/v1/operations?wait=soon", &operation(json!({}))).await.1["field"], "wait");
    assert_eq!(
        code(Api::send(api.request(Method::GET, "/v1/operations/unknown")).await),
        (404, "not_found".into())
    );
    assert_eq!(
        code(Api::send(api.request(Method::PATCH, "/v1/operations")).await),
        (405, "method_not_allowed".into())
    );
    assert_eq!(api.get("/v1/operations").await["Operations"], json!([]));
}

#[tokio::test]
async fn unknown_fields_and_exact_numbers_reach_the_handler_and_come_back() {
    let sandbox = Sandbox::new();
    let handler = "[[handler]]\ntype = 'Custom::Spy'\nkind = 'exec'\ncommand = ['sh', '-c', 'cat > seen']";
    let dev = sandbox.start("dev", handler).await;
    let numbers = r#"{"z":123456789012345678901234567890,"a":1.10,"m":0.1000000000000000000000001,"n":-0.0}"#;
    let properties: Value = serde_json::from_str(numbers).unwrap();
    let trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
    let spy = operation(
        json!({"ResourceType": "Custom::Spy", "ResourceProperties": properties, "Future": {"Field": [1]}}),
    );
    Api::send(
        dev.api().request(Method::POST, "/v1/operations?wait=90s").header("traceparent", trace).json(&spy),
    )
    .await;
    for part in [numbers, r#""Future":{"Field":[1]}"#, r#""Attempt":1"#, r#""Deadline":"20"#, trace] {
        assert_has(sandbox.read("seen"), part);
    }
    assert!(!sandbox.read("seen").contains("ResponseURL"));
    let echoed =
        dev.api().run(json!({"ResourceType": "Custom::Echo", "ResourceProperties": properties})).await;
    assert_eq!(echoed["Data"].to_string(), numbers);
}

#[tokio::test]
async fn the_same_request_id_gives_the_same_operation_or_a_conflict() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "").await;
    let with =
        |properties| json!({"RequestId": "a/b c", "ResourceProperties": sandbox.journalled(properties)});
    let first = dev.api().run(with(json!({"A": 1, "B": 2}))).await;
    let again = dev.api().run(with(json!({"B": 2, "A": 1}))).await;
    assert_eq!((&again["Data"], &again["CreatedAt"]), (&first["Data"], &first["CreatedAt"]));
    assert_eq!(dev.api().show("a%2Fb%20c").await["Data"]["Sum"], 3);
    let changed = dev.api().post("/v1/operations", &operation(with(json!({"A": 1, "B": 3})))).await;
    assert_eq!(code(changed), (409, "request_id_reused".into()));
    assert_eq!(sandbox.journal("start").len(), 1);
}

#[tokio::test]
async fn the_dialect_of_an_operation_holds_whatever_its_stack_id() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "").await;
    let replace = json!({"RequestType": "Update", "PhysicalResourceId": "old", "ResourceProperties": {"Results": [{"PhysicalResourceId": "new"}]}});
    for (changes, id) in [
        (json!({}), "old"),
        (json!({"Dialect": "cloudformation", "StackId": "plain"}), "new"),
        (json!({"Dialect": "ros", "StackId": "arn:like"}), "old"),
    ] {
        assert_eq!(dev.api().run(merged(replace.clone(), changes)).await["PhysicalResourceId"], id);
    }
}

#[tokio::test]
async fn a_bearer_token_guards_everything_but_probes_and_response_urls() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "[dispatcher]\napi_tokens = ['first', 'second']").await;
    for api in [dev.api(), dev.api().with_token("firs"), dev.api().with_token("first-")] {
        for (method, path) in [
            (Method::POST, "/v1/operations"),
            (Method::GET, "/v1/operations/a"),
            (Method::DELETE, "/v1/dead-letters"),
        ] {
            assert_eq!(code(Api::send(api.request(method, path)).await), (401, "unauthorized".into()));
        }
    }
    assert_eq!(dev.api().with_token("second").run(json!({})).await["Status"], "SUCCESS");
    assert_eq!(dev.api().get("/healthz").await["Alive"], true);
}

#[tokio::test]
async fn a_token_that_routes_nowhere_fails_at_once_and_says_why() {
    let pool = Pool::with_store().await;
    let (on_rabbitmq, embedded) = (pool.dispatcher().await, pool.sandbox.start("dev", "").await);
    for dispatcher in [&on_rabbitmq, &embedded] {
        for token in ["queue:nobody-serves-this", "topic:nobody-serves-this"] {
            let failed = dispatcher.api().run(json!({"ServiceToken": token, "Timeout": 3600})).await;
            assert_eq!(failed["Status"], "FAILED");
            assert_has(&failed["Reason"], "nobody-serves-this");
        }
    }
    let without_broker = Sandbox::new();
    let alone = without_broker.start("dispatcher", "").await;
    assert_has(&alone.api().run(json!({"Timeout": 3600})).await["Reason"], "set amqp.url");
}

/// Submits an operation that no worker takes. Returns the path of its response URL, and a valid reply.
async fn intercept(pool: &Pool, dispatcher: &Process, timeout: u32) -> (String, Value) {
    dispatcher.api().submit(json!({"ServiceToken": pool.broker.token(), "Timeout": timeout})).await;
    let request: Value = serde_json::from_slice(&pool.broker.take_from(&pool.broker.queue).await.0).unwrap();
    assert_eq!(request["InnerResponseURL"], request["IntranetResponseURL"]);
    let path = request["ResponseURL"].as_str().unwrap().replace(&dispatcher.url, "");
    assert_eq!(request["InnerResponseURL"].as_str().unwrap(), format!("http://inner.test/base{path}"));
    let reply = json!({
        "Status": "SUCCESS",
        "RequestId": request["RequestId"],
        "StackId": request["StackId"],
        "LogicalResourceId": request["LogicalResourceId"],
        "PhysicalResourceId": "p",
        "Data": {"From": "outside"},
    });
    (path, reply)
}

#[tokio::test]
async fn the_first_valid_reply_wins_on_any_replica_and_no_other_changes_anything() {
    let pool = Pool::with_store().await;
    pool.broker.declare().await;
    let config = pool.database.as_ref().unwrap().dispatcher_config(&pool.broker.url)
        + "inner_url = 'http://inner.test/base/'";
    let (one, other) =
        tokio::join!(pool.sandbox.start("dispatcher", &config), pool.sandbox.start("dispatcher", &config));
    let ((path, reply), (other_path, _)) =
        (intercept(&pool, &one, 600).await, intercept(&pool, &one, 600).await);
    let id = reply["RequestId"].as_str().unwrap();
    let swapped = format!("{}?{}", path.split_once('?').unwrap().0, other_path.split_once('?').unwrap().1);
    for (path, changes, status, expected) in [
        (&swapped, json!({}), 403, "bad_signature"),
        (&path.replace("expires=", "expires=9"), json!({}), 403, "bad_signature"),
        (&other_path, json!({}), 400, "reply_mismatch"),
        (&path, json!({"StackId": "another"}), 400, "reply_mismatch"),
        (&path, json!({"LogicalResourceId": "Another"}), 400, "reply_mismatch"),
        (&path, json!({"Status": "DONE"}), 400, "invalid_reply"),
        (&path, json!({"Data": {"Pad": "x".repeat(4096)}}), 413, "too_large"),
    ] {
        assert_eq!(
            code(other.api().post(path, &merged(reply.clone(), changes)).await),
            (status, expected.into())
        );
    }
    assert_eq!(one.api().get(&format!("/v1/operations/{id}?wait=100ms")).await["Status"], "PENDING");

    // The wait is longer than the client's patience, so only being woken ends it well.
    let (api, wait) = (one.api(), format!("/v1/operations/{id}?wait=10m"));
    let answer = async {
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        Api::send(other.api().request(Method::PUT, &path).body(reply.to_string())).await
    };
    let (waited, answered) = tokio::join!(api.get(&wait), answer);
    assert_eq!(
        (answered, &waited["Data"]),
        ((200, json!({"RequestId": id, "Status": "SUCCESS"})), &reply["Data"])
    );
    assert_eq!(api.post(&path, &reply).await.0, 200);
    let contradiction = merged(reply.clone(), json!({"Status": "FAILED", "Reason": "after all"}));
    assert_eq!(code(api.post(&path, &contradiction).await), (409, "already_answered".into()));
    assert_eq!(api.show(id).await["Data"], reply["Data"]);

    let (path, reply) = intercept(&pool, &one, 3).await;
    let expired = api.finished(reply["RequestId"].as_str().unwrap()).await;
    assert_eq!(code(api.post(&path, &reply).await), (410, "late_reply".into()));
    assert_eq!(api.show(reply["RequestId"].as_str().unwrap()).await["Reason"], expired["Reason"]);
}

#[tokio::test]
async fn past_the_cap_on_pending_operations_new_ones_get_429() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "[limits]\npending_operations = 2").await;
    let api = dev.api();
    let held = |id| json!({"RequestId": id, "ResourceProperties": sandbox.gated()});
    api.submit(held("a")).await;
    until("room for the second", async || api.post("/v1/operations", &operation(held("b"))).await.0 == 202)
        .await;
    let refused =
        api.request(Method::POST, "/v1/operations").json(&operation(held("c"))).send().await.unwrap();
    assert_eq!((refused.status().as_u16(), refused.headers()["retry-after"].to_str().unwrap()), (429, "1"));
    assert_has(refused.text().await.unwrap(), "limits.pending_operations");
    api.submit(held("a")).await;
    sandbox.open_gate();
    until("room again", async || api.post("/v1/operations", &operation(held("c"))).await.0 == 202).await;
}

#[tokio::test]
async fn lists_are_filtered_and_paged_newest_first() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "").await;
    for n in 0..7 {
        let resource_type = if n % 3 == 0 { "Custom::Unknown" } else { "Custom::Echo" };
        dev.api().run(json!({"RequestId": format!("r{n}"), "ResourceType": resource_type})).await;
    }
    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(after) = cursor {
        let page = dev.api().get(&format!("/v1/operations?Status=SUCCESS&limit=3{after}")).await;
        pages.push(
            page["Operations"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| one["RequestId"].clone())
                .collect::<Vec<_>>(),
        );
        cursor = page["NextCursor"].as_str().map(|cursor| format!("&cursor={cursor}"));
    }
    assert_eq!(json!(pages), json!([["r5", "r4", "r2"], ["r1"]]));
}

#[tokio::test]
async fn retention_removes_what_has_finished_and_nothing_else() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "[store]\nretention = '2s'").await;
    let pending = dev.api().submit(json!({"Timeout": 600, "ResourceProperties": sandbox.gated()})).await;
    dev.api().run(json!({})).await;
    until("the finished one to go", async || {
        dev.api().get("/v1/operations").await["Operations"].as_array().unwrap().len() == 1
    })
    .await;
    assert_eq!(dev.api().show(&pending).await["Status"], "PENDING");
}
