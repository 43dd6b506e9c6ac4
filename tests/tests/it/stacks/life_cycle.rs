use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{outputs, run};
use crate::support::Ministack;
use crate::support::{Sandbox, amqp_url, assert_has, free_port, merged, new_database, unique, until};

const RECORDER: &str = include_str!("recorder.py");
const HANDLER: &str =
    "[[handler]]\ntype = 'Custom::Recorded'\nkind = 'python'\nstyle = 'lambda'\nentry = 'recorder.handler'\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("recorder.py", RECORDER);
    sandbox.write("c.toml", HANDLER);
    sandbox
}

/// The resources A, B and so on, each after the one before.
fn chain(sandbox: &Sandbox, token: &str, properties: &[Value]) -> String {
    let names = ["A", "B", "C"];
    let resource = |(index, own): (usize, &Value)| {
        let properties =
            merged(json!({"ServiceToken": token, "Journal": sandbox.path("journal")}), own.clone());
        (
            names[index],
            json!({"Type": "Custom::Recorded", "Properties": properties, "DependsOn": names[index.saturating_sub(1)..index]}),
        )
    };
    json!({"Resources": properties.iter().enumerate().map(resource).collect::<Value>()}).to_string()
}

/// The requests since the last call.
fn requests(sandbox: &Sandbox) -> String {
    let journal = sandbox.read("journal").replace(['"', '[', ']', ','], "").replace(" null", "");
    sandbox.write("journal", "");
    journal.lines().collect::<Vec<_>>().join(", ")
}

#[tokio::test]
async fn the_requests_are_those_of_ministack_but_for_its_known_differences() {
    let (ours, theirs, aws) = (sandbox(), sandbox(), Ministack::shared().await);
    let arn = aws.function(RECORDER).await;
    let apply = async |name: &str, properties: &[Value]| {
        ours.write("t.json", chain(&ours, "queue:resources", properties));
        run(&ours, &format!("stack apply t.json -c c.toml --json --name {name}")).await.json()["Stack"]["Status"].clone()
    };
    let from_a = json!({"V": {"Fn::GetAtt": ["A", "V"]}});
    let first = [json!({"V": 1}), from_a.clone(), json!({"V": true})];
    let stack = aws.deploy(&chain(&theirs, &arn, &first)).await;
    assert_eq!(apply("same", &first).await, "CREATE_COMPLETE");
    assert_eq!([requests(&ours), requests(&theirs)], ["Create A 1, Create B 1, Create C true"; 2]);
    for (properties, expected) in [
        (vec![json!({"V": 2}), from_a.clone(), json!({"V": true})], "Update A A 1 2, Update B B 1 2"),
        (vec![json!({"V": 2}), from_a.clone()], "Delete C C true"),
        (vec![json!({"V": 2, "Name": "2"}), from_a.clone()], "Update A A 2 2, Delete A A 2"),
        (
            vec![json!({"V": 3, "Name": "2"}), json!({"V": "bad"})],
            "Update A A2 2 3, Update B B 2 bad, Update A A2 3 2, Update B B bad 2",
        ),
    ] {
        let status = stack.update(&chain(&theirs, &arn, &properties)).await;
        assert_eq!(apply("same", &properties).await, status);
        assert_eq!([requests(&ours), requests(&theirs)], [expected; 2]);
    }
    stack.delete().await;
    run(&ours, "stack destroy -c c.toml --name same").await.exited(0);
    assert_eq!([requests(&ours), requests(&theirs)], ["Delete B B 2, Delete A A2 2"; 2]);

    // Unlike AWS, ministack sends no Delete after a failed Create.
    let failing = [json!({"V": 1}), json!({"V": "bad"})];
    assert_eq!(apply("failing", &failing).await, aws.create_stack(&chain(&theirs, &arn, &failing)).await.1);
    assert_eq!(requests(&ours), "Create A 1, Create B bad, Delete B B bad, Delete A A 1");
    assert_eq!(requests(&theirs), "Create A 1, Create B bad, Delete A A 1");
}

#[tokio::test]
async fn a_stack_has_one_writer_and_a_killed_apply_resumes_with_the_same_requests() {
    let sandbox = sandbox();
    sandbox.write("c.toml", format!("[worker]\nlease = '3s'\n{HANDLER}"));
    sandbox.write(
        "t.json",
        chain(&sandbox, "queue:resources", &[json!({}), json!({"Gate": sandbox.path("gate")}), json!({})]),
    );
    let apply = "stack apply t.json -c c.toml --name demo";
    let mut first =
        sandbox.command(&apply.split(' ').collect::<Vec<_>>()).stderr(Stdio::null()).spawn().unwrap();
    until("B's Create", async || sandbox.read("journal").contains("\"B\"")).await;
    assert_has(run(&sandbox, apply).await.exited(2).stderr, "stack_busy");
    first.kill().await.unwrap();
    // These have no handler, and go on past the dead worker's lease, so a worker of theirs would fail B.
    let lease_over = Instant::now() + Duration::from_secs(4);
    while Instant::now() < lease_over {
        assert_has(run(&sandbox, "stack list").await.exited(0).stdout, "CREATE_IN_PROGRESS");
    }
    for looks in ["show", "events", "outputs", "plan t.json"] {
        run(&sandbox, &format!("stack {looks} --name demo")).await.exited(0);
    }
    run(&sandbox, "type list").await.exited(0);
    sandbox.write("gate", "");
    assert_has(run(&sandbox, apply).await.exited(0).stderr, "resuming");
    // The call that was killed is attempted again, as the same request.
    assert_eq!(requests(&sandbox), "Create A, Create B, Create B, Create C");
    let events = run(&sandbox, "stack events --name demo --json").await.json();
    let ids = events["Events"].as_array().unwrap().iter().filter_map(|event| event["RequestId"].as_str());
    assert_eq!(ids.collect::<std::collections::BTreeSet<_>>().len(), 3);
}

#[tokio::test]
async fn a_shared_fleet_takes_over_a_dead_dispatchers_apply_and_runs_no_template_code_unasked() {
    let (sandbox, database, port) = (sandbox(), new_database().await, free_port());
    let queue = format!("queue:{}", unique("stacks"));
    let shared = database.dispatcher_config(&amqp_url());
    let worker =
        format!("[worker]\nqueues = ['{queue}']\nallow_response_urls = ['http://127.0.0.1:{port}/']\n");
    let _worker = sandbox.start("worker", &format!("{shared}{worker}{HANDLER}")).await;
    let config = format!(
        "{shared}listen = '127.0.0.1:{port}'\n[worker]\nqueues = ['{queue}']\nrun_hosted_code = true\n"
    );
    let mut dispatcher = sandbox.start("dispatcher", &config).await;
    let text = chain(&sandbox, &queue, &[json!({}), json!({"Gate": sandbox.path("gate")}), json!({})]);
    let (status, _) = dispatcher
        .api()
        .post("/v1/stacks/demo/apply", &json!({"Template": {"Name": "t", "Text": text}}))
        .await;
    assert_eq!(status, 202);
    until("B's Create", async || sandbox.read("journal").contains("\"B\"")).await;
    dispatcher.kill().await;
    sandbox.write("gate", "");
    dispatcher.restart().await;
    dispatcher.until_ready().await;
    until("the apply", async || {
        dispatcher.api().get("/v1/stacks/demo").await["Stack"]["Status"] == "CREATE_COMPLETE"
    })
    .await;
    assert_eq!(requests(&sandbox), "Create A, Create B, Create C");

    sandbox.write("shared.toml", &config);
    assert_has(run(&sandbox, "stack list -c shared.toml").await.exited(0).stdout, "CREATE_COMPLETE");
    let refused = run(&sandbox, "stack destroy -c shared.toml --name demo").await.exited(2);
    assert_has(refused.stderr, "a fleet is running");

    let function =
        format!("stack apply @function/template.yml --name slug -p Title=x --url http://127.0.0.1:{port}");
    assert_has(run(&sandbox, &function).await.exited(1).stderr, "This worker runs no code from templates");
}

#[tokio::test]
async fn five_hundred_resources_apply() {
    let sandbox = Sandbox::new();
    let resource = |index: usize| {
        let parent = if index == 0 { "root".to_owned() } else { format!("!GetAtt R{}.V", (index - 1) / 3) };
        format!(
            "  R{index}: {{Type: Custom::Echo, Properties: {{ServiceToken: 'queue:resources', V: {parent}}}}}\n"
        )
    };
    let resources: String = (0..500).map(resource).collect();
    sandbox.write("t.yml", format!("Resources:\n{resources}Outputs: {{Last: {{Value: !GetAtt R499.V}}}}"));
    let applied = run(&sandbox, "stack apply t.yml --name large").await.exited(0);
    assert_eq!(applied.stderr.matches("CREATE_COMPLETE").count(), 501);
    assert_eq!(outputs(&sandbox, "large").await, json!({"Last": "root"}));
}
