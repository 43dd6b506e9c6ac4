//! aws-cfn-resource-bridge's files and script contract.

use serde_json::json;

use super::handler_test;
use crate::support::{Sandbox, assert_has};

const MAIN: &str = "\u{feff}[DEFAULT]\r\nQueue_URL: https://sqs.eu-west-1.amazonaws.com/123456789012/jobs\r\nshell = sh\r\n\r\n\
    [flat]\r\nresource_type = Custom::Flat  \r\ndefault_action = %(shell)s flat.sh ; a comment\r\ndelete_action = true\r\n";
const FLAT: &str = r#"printf '{"Data": {"Seen": "%s"}}' "$Event_RequestType $Event_ResourceProperties_A_B $Event_ResourceProperties_L""#;
const WHOLE: &str =
    "[whole]\nflatten = Off\ndefault_action = echo \"$EventProperties\" > event; echo broke >&2; exit 1\n";

fn bridge(main: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("s.toml", "[worker]\nbridge_config = 'cfn'");
    for (name, text) in
        [("cfn-resource-bridge.conf", main), ("flat.sh", FLAT), ("bridge.d/whole.conf", WHOLE)]
    {
        sandbox.write(&format!("cfn/{name}"), text);
    }
    sandbox
}

#[tokio::test]
async fn a_bridges_files_give_queues_and_its_scripts_run_unchanged() {
    let sandbox = bridge(MAIN);
    let checked = sandbox.run(&["config", "check", "-c", "s.toml", "--json"]).await.exited(0).json();
    assert_eq!(checked["Queues"], json!(["arn:aws:sqs:eu-west-1:123456789012:jobs"]));

    let properties = r#"{"A": {"B": "é"}, "L": ["a", "b"]}"#;
    let flat = handler_test(&sandbox, &["--type", "Custom::Flat", "--properties", properties])
        .await
        .exited(0)
        .json();
    assert_eq!(flat["Steps"][0]["Data"]["Seen"], "Create é [u'a', u'b']");

    let whole = handler_test(&sandbox, &["--type", "Custom::Other"]).await.exited(1).json();
    assert_has(&whole["Steps"][0]["Reason"], "status 1: broke");
    assert_has(sandbox.read("cfn/event"), r#""RequestType":"Create""#);
}

#[tokio::test]
async fn a_section_without_an_action_is_named() {
    let output = bridge(&MAIN.replace("default_action", "create_action"))
        .run(&["config", "check", "-c", "s.toml"])
        .await;
    assert_has(output.exited(2).stderr, "[flat]: update_action or default_action is required");
}

#[tokio::test]
async fn a_script_that_reports_failure_and_exits_cleanly_is_not_quoted() {
    let sandbox = bridge(MAIN);
    sandbox.write("cfn/flat.sh", r#"echo canary >&2; echo '{"Status": "FAILED"}'"#);
    let report = handler_test(&sandbox, &["--type", "Custom::Flat"]).await.exited(1).json();
    assert_has(&report["Steps"][0]["Reason"], "See the worker's log for RequestId");
    assert!(!report.to_string().contains("canary"), "{report}");
}
