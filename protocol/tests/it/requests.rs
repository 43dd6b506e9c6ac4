use std::time::Duration;

use serde_json::{Value, json};
use stackhand_protocol::{
    Deadline, DeadlineHints, Dialect, Incoming, Limits, Outcome, Timestamp, Unreadable,
};

fn message(changes: Value) -> String {
    let mut request = json!({
        "RequestType": "Create",
        "RequestId": "r",
        "ResponseURL": "https://cloud.test/a?Signature=canary",
        "ResourceType": "Custom::Db",
        "LogicalResourceId": "Db",
        "StackId": "s",
    });
    request.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    request.to_string()
}

fn parse(changes: Value) -> Result<Incoming, Unreadable> {
    Incoming::parse(message(changes).as_bytes(), None, &Limits::default())
}

#[test]
fn both_spellings_of_the_inner_url_are_read_and_written() {
    for name in ["InnerResponseURL", "IntranetResponseURL"] {
        let incoming = parse(json!({name: "http://inner.test/a?Signature=canary"})).unwrap();
        assert!(!format!("{incoming:?} {:?}", incoming.request.fields()).contains("canary"));
        let sent: Value = serde_json::from_slice(&incoming.request.to_message(&incoming.urls)).unwrap();
        assert_eq!(sent["InnerResponseURL"], "http://inner.test/a?Signature=canary");
        assert_eq!(sent["IntranetResponseURL"], sent["InnerResponseURL"]);
    }
}

#[test]
fn the_dialect_comes_from_a_dispatcher_else_the_configuration_else_the_stack_id() {
    let dialect = |changes, configured| {
        Incoming::parse(message(changes).as_bytes(), configured, &Limits::default())
            .unwrap()
            .request
            .subject()
            .dialect
    };
    let arn = json!({"StackId": "arn:aws:cloudformation:eu-west-1:1:stack/a/b"});
    assert_eq!(dialect(json!({}), None), Dialect::Ros);
    assert_eq!(dialect(arn.clone(), None), Dialect::CloudFormation);
    assert_eq!(dialect(arn, Some(Dialect::Ros)), Dialect::Ros);
    let ours = json!({"ResponseURL": "http://fleet.test/v1/responses/a?dialect=cloudformation"});
    assert_eq!(dialect(ours, Some(Dialect::Ros)), Dialect::CloudFormation);
}

#[test]
fn a_wrong_request_names_its_fault_and_is_answerable_if_it_has_ids_and_a_url() {
    let deep = (0..64).fold(json!(1), |inner, _| json!({"a": inner}));
    for (changes, error, is_answerable) in [
        (json!({"RequestType": "Destroy"}), "RequestType must be Create, Update or Delete", true),
        (json!({"RequestType": "Update"}), "PhysicalResourceId is required on Update", true),
        (json!({"ResourceType": null}), "ResourceType is missing", true),
        (json!({"ResourceProperties": [1]}), "ResourceProperties must be an object, not an array", true),
        (
            json!({"ResourceProperties": deep}),
            "the request nests deeper than the limit of 64 (limits.nesting)",
            true,
        ),
        (json!({"Pad": "x".repeat(1 << 20)}), "over the limit of 1048576 (limits.request_size)", true),
        (json!({"RequestId": 7}), "RequestId must be a string, not a number", false),
        (json!({"StackId": "a\0b"}), "StackId contains a control character", false),
        (json!({"LogicalResourceId": "x".repeat(513)}), "LogicalResourceId is longer than 512 bytes", false),
        (json!({"ResponseURL": "file:///a"}), "ResponseURL must be an http or https URL", false),
    ] {
        let unreadable = parse(changes).unwrap_err();
        assert!(unreadable.error.to_string().ends_with(error), "{}", unreadable.error);
        assert_eq!(unreadable.answerable.is_some(), is_answerable, "{error}");
    }
}

#[test]
fn nesting_counts_brackets_outside_strings_only() {
    let at_the_limit = (0..63).fold(json!("[[[\\\"{{{".repeat(50)), |inner, _| json!({"a": inner}));
    assert!(parse(json!({"ResourceProperties": at_the_limit})).is_ok());
}

#[test]
fn a_message_nested_far_past_any_stack_is_still_answerable() {
    let text = message(json!({"Deep": 0}))
        .replace("\"Deep\":0", &format!("\"Deep\":{}{}", "[".repeat(200_000), "]".repeat(200_000)));
    assert!(Incoming::parse(text.as_bytes(), None, &Limits::default()).unwrap_err().answerable.is_some());
}

#[test]
fn a_deadline_comes_from_the_most_trusted_hint_and_names_what_to_raise() {
    let (sent_at, seconds) = (Timestamp::from_millis(1_000_000), |count| Some(Duration::from_secs(count)));
    let service_timeout =
        parse(json!({"ResourceProperties": {"ServiceTimeout": "20"}})).unwrap().request.service_timeout();
    let mut hints = DeadlineHints {
        stated: Some(sent_at + Duration::from_secs(10)),
        service_timeout,
        handler: seconds(30),
        queue: seconds(40),
    };
    let mut expect = |allowed, margin, advice: &str, drop_hint: fn(&mut DeadlineHints)| {
        let deadline = Deadline::resolve(hints, Dialect::Ros, sent_at);
        assert_eq!(
            (Some(deadline.at.since(sent_at)), Some(deadline.at.since(deadline.answer_by()))),
            (seconds(allowed), seconds(margin))
        );
        assert!(deadline.reason("waiting").ends_with(advice), "{}", deadline.reason("waiting"));
        drop_hint(&mut hints);
    };
    expect(10, 1, "of 10s ran out while waiting", |hints| hints.stated = None);
    expect(20, 2, "raise the resource's ServiceTimeout", |hints| hints.service_timeout = None);
    expect(30, 3, "raise `deadline` in this [[handler]]", |hints| hints.handler = None);
    expect(40, 4, "raise `deadline` in worker.queues", |hints| hints.queue = None);
    expect(60, 6, "set `deadline` in the [[handler]] or in worker.queues", |_| {});
    assert_eq!(
        Some(Deadline::resolve(hints, Dialect::CloudFormation, sent_at).at.since(sent_at)),
        seconds(3600)
    );
}

#[test]
fn a_handlers_result_with_a_fault_names_it_without_quoting_values() {
    for (result, error) in [
        (json!({"pw": "canary"}), "pw is not a known field"),
        (json!({"Status": "canary"}), "Status must be SUCCESS, FAILED or IN_PROGRESS"),
        (json!({"Data": "canary"}), "Data must be an object, not a string"),
        (
            json!({"Status": "IN_PROGRESS", "CallbackDelaySeconds": -1}),
            "CallbackDelaySeconds must be a number of seconds",
        ),
        (json!({"Reason": "canary"}), "Status is missing, and Reason needs it"),
        (json!("canary"), "must be a JSON object, not a string"),
    ] {
        let text = Outcome::from_json(&result).unwrap_err().to_string();
        assert!(text.contains(error) && !text.contains("canary"), "{text}");
    }
}

fn large_list() -> Value {
    (0..2000).map(|number| json!({"N": number, "Text": "a\nb"})).collect()
}

#[test]
fn a_large_request_reads_and_writes_as_a_small_one_does() {
    let properties = json!({"Items": large_list(), "ServiceTimeout": "90"});
    let sent: Value =
        serde_json::from_str(&message(json!({"ResourceProperties": properties, "Z": 1}))).unwrap();
    let pretty = serde_json::to_string_pretty(&sent).unwrap().replace('\n', "\r\n");
    let Incoming { request, urls } = Incoming::parse(pretty.as_bytes(), None, &Limits::default()).unwrap();

    let (held, if_parsed) = request.fields().memory();
    assert!(held < 2 * pretty.len() && if_parsed > 5 * pretty.len());
    assert_eq!(request.service_timeout(), Some(Duration::from_secs(90)));
    assert_eq!(request.fields().get("ResourceProperties"), Some(&properties));
    let written = request.to_message(&urls);
    assert!(!written.contains(&b'\n'));
    assert_eq!(serde_json::from_slice::<Value>(&written).unwrap(), sent);
}

#[test]
fn a_large_request_is_refused_for_what_a_small_one_is() {
    let error = |text: String| {
        Incoming::parse(text.as_bytes(), None, &Limits::default()).unwrap_err().error.to_string()
    };
    let large = message(json!({"ResourceProperties": {"Items": large_list(), "Last": "MARK"}}));
    for broken in [large.replace("MARK", r"\ud800"), large.replace("\"MARK\"", "01"), format!("{large} x")] {
        assert!(error(broken).contains("is not valid JSON"));
    }
    assert_eq!(
        error(message(json!({"ResourceProperties": large_list()}))),
        "ResourceProperties must be an object, not an array"
    );
}
