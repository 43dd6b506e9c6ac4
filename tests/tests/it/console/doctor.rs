//! `stackhand doctor`

use serde_json::{Value, json};

use crate::support::{Broker, Engine, KEY, Output, Sandbox, assert_has, new_database, until};

async fn doctor(sandbox: &Sandbox, config: &str, more: &[&str]) -> Output {
    sandbox.write("doctor.toml", config);
    sandbox.run(&[&["doctor", "-c", "doctor.toml"], more].concat()).await
}

/// The one finding whose detail has `part`, as its verdict and its advice.
#[track_caller]
fn finding(report: &Value, part: &str) -> String {
    let findings = report["Findings"].as_array().unwrap().iter();
    let found: Vec<_> =
        findings.filter(|finding| finding["Detail"].as_str().unwrap().contains(part)).collect();
    assert_eq!(found.len(), 1, "{part} in {report:#}");
    format!("{}: {}", found[0]["Verdict"].as_str().unwrap(), found[0]["Advice"].as_str().unwrap_or_default())
}

#[tokio::test]
async fn a_sound_setup_passes_and_is_left_as_it_was() {
    let (sandbox, broker, engine) = (Sandbox::new(), Broker::shared().await, Engine::start().await);
    sandbox.write("add.sh", "touch was-run");
    let config = format!(
        "[store]\nurl = 'sqlite://new.db'\n{}[[handler]]\ntype = 'Custom::Add'\nkind = 'exec'\ncommand = ['sh', 'add.sh']\n",
        broker.worker_config(&engine)
    );
    // A second run would find the queue, had the first declared it.
    for _ in 0..2 {
        let report = doctor(&sandbox, &config, &["--json"]).await.exited(0).json();
        assert_has(finding(&report, &broker.token()), "warning: Start a worker");
    }

    broker.declare().await;
    broker.publish(&engine.ros(json!({}))).await;
    until("the message", async || broker.counts().await.0 == 1).await;
    let printed = doctor(&sandbox, &config, &[]).await.exited(0).stdout;
    assert_has(&printed, "messages waiting: 1");
    assert!(printed.ends_with("0 faults, 0 warnings.\n") && !printed.contains('\x1b'), "{printed}");
    assert_eq!(broker.counts().await, (1, 0));
    assert_eq!(std::fs::read_dir(sandbox.path("")).unwrap().count(), 2, "only add.sh and doctor.toml");
}

#[tokio::test]
async fn every_fault_is_reported_at_once_with_its_remedy_and_no_password() {
    let config = format!(
        r#"
        store = {{ url = "postgres://user:canary@127.0.0.1:1/db", encryption_keys = ["{KEY}"] }}
        amqp.url = "amqp://user:canary@127.0.0.1:1/%2f"
        aws.endpoint = "http://127.0.0.1:1"
        dispatcher.listen = "127.0.0.1:8080"
        worker.queues = [{{ queue = "queue:a", dialect = "ros" }}, "arn:aws:sqs:eu-west-1:123456789012:q"]
        handler = [
            {{ type = "Custom::A", kind = "exec", command = ["no-such-program"] }},
            {{ type = "Custom::B", kind = "exec", command = ["sh", "gone.sh"] }},
            {{ type = "Custom::C", kind = "python", code = "nowhere", entry = "index.handler" }},
            {{ type = "Custom::D", kind = "http", url = "http://127.0.0.1:1/", timeout = "5m" }},
        ]
        "#
    );
    let output = doctor(&Sandbox::new(), &config, &["--json"]).await.exited(1);
    assert!(!output.stdout.contains("canary") && !output.stderr.contains("canary"), "{output:?}");
    let report = output.json();
    assert_eq!(report["Healthy"], false);
    for (part, expected) in [
        ("the store is unavailable", "fault: Check store.url"),
        ("arn:aws:sqs", "fault: Check the ARN"),
        ("no-such-program", "fault: Install it"),
        ("gone.sh", "fault: Correct `command`"),
        ("Custom::C", "fault: Correct `code`"),
        ("takes no connections", "fault: Start the handler's server"),
        ("Custom::D may run for 5m", "warning: Raise `deadline`"),
        ("ROS does not tell", "warning: Set `deadline`"),
        ("dispatcher.signing_keys is required", "fault"),
    ] {
        assert_has(finding(&report, part), expected);
    }
    assert_has(&report, "Check amqp.url");
}

#[tokio::test]
async fn a_wrong_encryption_key_and_a_queue_without_workers_are_found() {
    let (sandbox, broker, database) = (Sandbox::new(), Broker::shared().await, new_database().await);
    broker.declare().await;
    let dispatcher = sandbox.start("dispatcher", &database.dispatcher_config(&broker.url)).await;
    dispatcher.api().submit(json!({"ServiceToken": broker.token(), "Timeout": 3600})).await;

    let report =
        doctor(&sandbox, &database.config(), &["--json", "--url", &dispatcher.url]).await.exited(0).json();
    assert_eq!(finding(&report, "schema and keys fit"), "ok: ");
    assert_has(finding(&report, &broker.token()), "warning: Start a worker");

    let other_key = database.config().replace(KEY, &KEY.to_uppercase());
    let report = doctor(&sandbox, &other_key, &["--json"]).await.exited(1).json();
    assert_has(finding(&report, "encrypted with a key"), "fault: Give every process the same");
}
