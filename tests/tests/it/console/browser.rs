//! Scenes for tests/console/browser.py, and what must be true once it has clicked.

use serde_json::{Value, json};
use tokio::process::Command;

use super::{READ_ONLY_TOKEN, TOKEN, succeeds, taken_by, with_tokens};
use crate::support::{Broker, Engine, Process, Sandbox, eventually, http, peer_path, repository, until};

async fn browse(scenario: &str, dispatcher: &Process, facts: Value) {
    let mut python = Command::new(peer_path("venv-console/bin/python"));
    python.arg(repository("tests/console/browser.py")).args([scenario, &dispatcher.url, &facts.to_string()]);
    succeeds(&mut python).await;
}

#[tokio::test]
async fn an_operator_finds_a_hung_request_reads_why_and_fails_it_which_releases_its_waiter() {
    let sandbox = Sandbox::new();
    let fleet = sandbox.start("dev", &with_tokens()).await;
    let api = fleet.api().with_token(TOKEN);
    api.run(json!({"StackName": "billing"})).await;
    let properties = |password| json!({"Gate": sandbox.path("never"), "Password": password, "Account": 12345678901234567891_u64});
    let id = api
        .submit(json!({
            "RequestType": "Update",
            "LogicalResourceId": "OrdersSchema",
            "PhysicalResourceId": "orders",
            "StackName": "shop",
            "Timeout": 3600,
            "ResourceProperties": properties("hunter2"),
            "OldResourceProperties": properties("hunter1"),
        }))
        .await;

    // This call outwaits the test, so only the failure can end it.
    let waiter = http().get(format!("{}/v1/operations/{id}?wait=1h", fleet.url)).bearer_auth(TOKEN);
    let waiter = tokio::spawn(waiter.timeout(crate::support::PATIENCE * 6).send());
    browse("fail_a_hung_request", &fleet, json!({"Token": TOKEN, "ReadOnlyToken": READ_ONLY_TOKEN})).await;

    let released: Value = waiter.await.unwrap().unwrap().json().await.unwrap();
    assert_eq!(
        (&released["Status"], &released["Reason"]),
        (&json!("FAILED"), &json!("The lock will never come"))
    );
    assert_eq!(taken_by(&released, "revealed"), ["api_tokens[0]"]);
    assert_eq!(taken_by(&released, "failed_by_operator"), ["api_tokens[0]"]);
}

#[tokio::test]
async fn an_operator_redrives_a_dead_letter_of_a_fleet_of_workers_alone() {
    let (sandbox, broker, engine) = (Sandbox::new(), Broker::shared().await, Engine::start().await);
    let store = "[store]\nurl = 'sqlite://fleet.db'\n";
    let config = format!("{store}{}", broker.worker_config(&engine));
    let mut wary = sandbox.start("worker", &config.replace(&engine.url, "http://127.0.0.1:1")).await;
    let request = engine.cloudformation(json!({}));
    broker.publish(&request).await;

    let dispatcher = sandbox.start("dispatcher", &format!("{store}[amqp]\nurl = '{}'\n", broker.url)).await;
    let api = dispatcher.api();
    until("a dead letter", async || api.get("/v1/overview").await["DeadLetters"] == 1).await;
    let guarded = sandbox.start("dispatcher", &format!("{store}{}", with_tokens())).await;
    let reader = guarded.api().with_token(READ_ONLY_TOKEN);
    let id = reader.get("/v1/dead-letters").await["DeadLetters"][0]["Id"].take();
    let letter = reader.get(&format!("/v1/dead-letters/{}", id.as_str().unwrap())).await;
    assert_eq!((&letter["RequestId"], letter.get("Message")), (&request["RequestId"], None));

    wary.kill().await;
    let _mended = sandbox.start("worker", &config).await;
    let facts =
        json!({"Queue": broker.token(), "RequestId": request["RequestId"], "Signature": Engine::SIGNATURE});
    browse("redrive_a_dead_letter", &dispatcher, facts).await;

    assert_eq!(engine.reply(&request).await["Status"], "SUCCESS");
    until("the resent reply", async || engine.posts(&request).len() == 2).await;
    let shown = api.show(request["RequestId"].as_str().unwrap()).await;
    assert_eq!([taken_by(&shown, "revealed"), taken_by(&shown, "redriven")], [["local"], ["local"]]);
    let total = &api.get("/v1/overview").await["Total"];
    assert!(total["Succeeded"] == 1 && total["MedianSeconds"].is_number(), "{total}");
}

#[tokio::test]
async fn markup_in_a_reason_a_stack_name_or_a_property_is_inert() {
    const MARKUP: &str = "<img src=x onerror=window.breached=1><script>window.breached=1</script>";
    let sandbox = Sandbox::new();
    let handler = format!(
        "[[handler]]\ntype = 'Custom::Rude'\nkind = 'exec'\ncommand = ['sh', '-c', 'echo \"{MARKUP}\" >&2; exit 1']"
    );
    let fleet = sandbox.start("dev", &handler).await;
    let api = fleet.api();
    let hang = json!({"Gate": sandbox.path("never")});
    api.submit(json!({"StackName": MARKUP, "Timeout": 3600, "ResourceProperties": hang})).await;
    api.run(json!({
        "RequestId": format!("a/b?c#{MARKUP}"),
        "StackName": MARKUP,
        "ResourceType": "Custom::Rude",
        "LogicalResourceId": "Broken",
        "ResourceProperties": {"Text": MARKUP},
    }))
    .await;

    let echo = |text| json!({"Type": "Custom::Echo", "Properties": {"ServiceToken": "queue:resources", "Text": text}});
    let template = json!({
        "AWSTemplateFormatVersion": "2010-09-09",
        "Parameters": {"Text": {"Type": "String", "Default": MARKUP}},
        "Resources": {"First": echo(json!({"Ref": "Text"})), "Second": echo(json!({"Fn::GetAtt": ["First", "Text"]}))},
        "Outputs": {"Text": {"Value": {"Fn::GetAtt": ["Second", "Text"]}}},
    });
    let apply = json!({"Template": {"Name": "shop.json", "Text": template.to_string()}});
    assert_eq!(api.post("/v1/stacks/shop/apply", &apply).await.0, 202);
    eventually("the stack", async || {
        (api.get("/v1/stacks/shop").await["Stack"]["Status"] == "CREATE_COMPLETE").then_some(())
    })
    .await;
    browse("see_markup_as_text", &fleet, json!({"Markup": MARKUP})).await;
}
