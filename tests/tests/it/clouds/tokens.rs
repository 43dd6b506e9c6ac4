//! The dispatcher publishes to every form of token, and gets its reply.

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};

use super::serve;
use super::site::{Site, alibaba_section, on_both_clouds};
use crate::support::Ministack;
use crate::support::{Process, Sandbox, assert_has, free_port, http, merged};

on_both_clouds!(a_queue_and_a_topic_lead_to_a_worker);

fn addition(token: &str) -> Value {
    json!({"ServiceToken": token, "Timeout": 80, "ResourceProperties": {"A": 2, "B": 3}})
}

async fn assert_adds(dispatcher: &Process, changes: Value) -> Value {
    let operation = dispatcher.api().run(changes).await;
    assert_eq!(
        (&operation["Status"], &operation["Data"]["Sum"]),
        (&json!("SUCCESS"), &json!(5)),
        "{operation}"
    );
    operation
}

/// What someone else's provider would answer. The id is the path that it was called at.
fn reply(request: &Value, uri: &Uri) -> Value {
    let sum =
        ["A", "B"].iter().map(|name| request["ResourceProperties"][name].as_i64().unwrap()).sum::<i64>();
    let echoed = ["RequestId", "StackId", "LogicalResourceId"].map(|name| (name, request[name].clone()));
    let own = json!({"Status": "SUCCESS", "PhysicalResourceId": uri.to_string(), "Data": {"Sum": sum}});
    merged(Value::from_iter(echoed), own)
}

async fn reply_later(uri: Uri, body: Bytes) -> StatusCode {
    let request: Value = serde_json::from_slice(&body).unwrap();
    tokio::spawn(http().post(request["ResponseURL"].as_str().unwrap()).json(&reply(&request, &uri)).send());
    StatusCode::ACCEPTED
}

async fn a_queue_and_a_topic_lead_to_a_worker(site: Site) {
    let sandbox = Sandbox::new();
    let dispatcher = sandbox.start("dispatcher", &site.section()).await;
    let _worker = sandbox.start("worker", &site.worker_config(&dispatcher.url, "")).await;
    for token in [&site.queue, &site.topic] {
        assert_adds(&dispatcher, addition(token)).await;

        // The worker, not the dispatcher, can say this, and only if the deadline came with the message.
        let stuck = json!({"ServiceToken": token, "Timeout": 8, "ResourceProperties": {"Gate": "/absent"}});
        assert_has(&dispatcher.api().run(stuck).await["Reason"], "deadline of 8s ran out while the");
    }
}

#[tokio::test]
async fn a_lambda_function_replies_at_the_response_url() {
    const CODE: &str = r#"
import json, urllib.request
def handler(event, context):
    reply = {name: event[name] for name in ("RequestId", "StackId", "LogicalResourceId")}
    total = sum(int(event["ResourceProperties"][name]) for name in "AB")
    reply.update(Status="SUCCESS", PhysicalResourceId="sum", Data={"Sum": total})
    urllib.request.urlopen(urllib.request.Request(event["ResponseURL"], json.dumps(reply).encode(), method="PUT"))
"#;
    let (aws, sandbox) = (Ministack::shared().await, Sandbox::new());
    let dispatcher = sandbox.start("dispatcher", &format!("[aws]\nendpoint = '{}'", aws.url)).await;
    assert_adds(
        &dispatcher,
        merged(addition(&aws.function(CODE).await), json!({"Dialect": "cloudformation"})),
    )
    .await;
}

#[tokio::test]
async fn both_versions_of_function_compute_are_invoked() {
    let sandbox = Sandbox::new();
    let dispatcher = sandbox.start("dispatcher", &alibaba_section(&serve(reply_later).await)).await;
    for (function, path) in [
        ("services/math/functions/add", "/2016-08-15/services/math/functions/add/invocations"),
        ("functions/add.prod", "/2023-03-30/functions/add/invocations?qualifier=prod"),
    ] {
        let operation =
            assert_adds(&dispatcher, addition(&format!("acs:fc:cn-hangzhou:123:{function}"))).await;
        assert_eq!(operation["PhysicalResourceId"], path);
    }
}

#[tokio::test]
async fn a_web_token_is_called_in_each_form_but_only_where_allowed() {
    let at_once = async |uri: Uri, axum::Json(request): axum::Json<Value>| axum::Json(reply(&request, &uri));
    let (later, at_once, sandbox) = (serve(reply_later).await, serve(at_once).await, Sandbox::new());
    let config = format!("[web]\nallow_urls = ['{later}/hooks', '{at_once}']");
    let dispatcher = sandbox.start("dispatcher", &config).await;
    for token in [
        format!("{later}/hooks"),
        format!("web:{later}/hooks/a"),
        format!("web[idempotent]:{later}/hooks"),
        format!("web[sync]:{at_once}"),
        format!("web[sync,idempotent]:{at_once}"),
    ] {
        assert_adds(&dispatcher, addition(&token)).await;
    }
    let elsewhere = dispatcher.api().run(addition(&format!("{later}/admin"))).await;
    assert_has(&elsewhere["Reason"], "web.allow_urls");
}

#[tokio::test]
async fn our_dispatcher_calls_our_worker_with_a_sign_key() {
    let (site, sandbox, port) = (Site::alibaba().await, Sandbox::new(), free_port());
    let dispatcher =
        sandbox.start("dispatcher", &format!("[web]\nallow_urls = ['http://127.0.0.1:{port}']")).await;
    let tokens =
        [format!("web:http://127.0.0.1:{port}/later?a=b"), format!("web[sync]:http://127.0.0.1:{port}/now")];
    let mut config = site.pinned_worker_config(&dispatcher.url, &format!("listen = '127.0.0.1:{port}'"));
    for token in &tokens {
        config += &format!(
            "[[worker.endpoint]]\ntoken = '{token}'\nsign_keys = ['k3y-c4nary']\n\
             content_type = 'text/json'\nheaders = {{ X-Team = 'blue' }}\n"
        );
    }
    let worker = sandbox.start("worker", &config).await;

    for token in &tokens {
        let signed_with = |key: &str| {
            let http_config =
                json!({"SignKey": key, "ContentType": "text/json", "Headers": {"X-Team": "blue"}});
            merged(addition(token), json!({"HttpConfig": http_config}))
        };
        assert_adds(&dispatcher, signed_with("k3y-c4nary")).await;
        assert_has(&dispatcher.api().run(signed_with("another")).await["Reason"], "403");

        let secret = json!({"Results": [{"NoEcho": true, "Data": {"Password": "p4ss-c4nary"}}]});
        let shown = dispatcher
            .api()
            .run(merged(signed_with("k3y-c4nary"), json!({"ResourceProperties": secret})))
            .await;
        let listed = dispatcher.api().get("/v1/operations").await.to_string();
        assert_eq!((&shown["Status"], &shown["NoEcho"]), (&json!("SUCCESS"), &json!(true)), "{shown}");
        assert!(!(listed + &worker.log() + &dispatcher.log()).contains("c4nary"));
    }
}
