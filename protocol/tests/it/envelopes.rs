use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::json;
use stackhand_protocol::{Incoming, Limits, Timestamp, envelope, redact};

use crate::{awkward_text, for_many_seeds};

const TOPIC_ARN: &str = "arn:aws:sns:eu-west-1:123456789012:resources";
const PUBLISHED_AT: i64 = 1_767_225_600_250;

fn sns(message: &str) -> String {
    json!({
        "Type": "Notification",
        "TopicArn": TOPIC_ARN,
        "Message": message,
        "Timestamp": "2026-01-01T00:00:00.250Z",
        "MessageAttributes": {"traceparent": {"Type": "String", "Value": "trace"}},
    })
    .to_string()
}

fn mns_xml(message: &str) -> String {
    let escaped = message.replace('&', "&amp;").replace('<', "&lt;").replace('"', "&quot;");
    format!(
        "<?xml version=\"1.0\"?>\n<Notification xmlns=\"http://mns.aliyuncs.com/doc/v1/\">\n<TopicName>resources</TopicName>\
         <Message>{escaped}</Message><PublishTime>{PUBLISHED_AT}</PublishTime></Notification>"
    )
}

#[test]
fn any_request_comes_out_of_any_wrapping_byte_for_byte() {
    for_many_seeds(|rng| {
        let request =
            json!({"RequestType": "Create", "Message": "its own", "TopicArn": awkward_text(rng, 40)})
                .to_string();
        let inner = if rng.bool() { BASE64.encode(&request) } else { request.clone() };
        let mns_json =
            |time| json!({"TopicName": "resources", "Message": inner, "PublishTime": time}).to_string();
        let (mut message, topic) = match rng.u8(..5) {
            0 => (inner.clone(), None),
            1 => (sns(&inner), Some(TOPIC_ARN)),
            2 => (mns_json(json!(PUBLISHED_AT)), Some("resources")),
            3 => (mns_json(json!(PUBLISHED_AT.to_string())), Some("resources")),
            _ => (mns_xml(&inner), Some("resources")),
        };
        if topic.is_some() && rng.bool() {
            message = BASE64.encode(&message) + "\r\n";
        }
        let opened = envelope::open(message.as_bytes());
        assert_eq!(String::from_utf8_lossy(&opened.payload), request);
        assert_eq!(opened.topic.as_deref(), topic);
        assert_eq!(opened.published_at, topic.map(|_| Timestamp::from_millis(PUBLISHED_AT)));
    });
}

#[test]
fn an_sns_envelope_gives_its_attributes() {
    assert_eq!(
        envelope::open(sns("{}").as_bytes()).attributes,
        [("traceparent".to_owned(), "trace".to_owned())]
    );
}

#[test]
fn a_message_cut_short_is_refused_and_shows_no_signature() {
    for_many_seeds(|rng| {
        let url = "https://bucket.test/canary-path?Expires=1&Signature=canary";
        let request = json!({"Padding": awkward_text(rng, 20), "ResponseURL": url, "RequestType": "Create"})
            .to_string();
        let request = if rng.bool() { request.replace('/', "\\/") } else { request };
        let whole = [request.clone(), sns(&request), mns_xml(&request), BASE64.encode(&request)];
        let whole = whole[rng.usize(..4)].as_bytes();
        let opened = envelope::open(&whole[..rng.usize(..whole.len())]);
        assert!(Incoming::parse(&opened.payload, None, &Limits::default()).is_err());
        let shown = redact::signatures(&String::from_utf8_lossy(&opened.payload));
        let decoded =
            BASE64.decode(&shown[..shown.floor_char_boundary(shown.len() / 4 * 4)]).unwrap_or_default();
        assert!(
            !shown.contains("canary") && !String::from_utf8_lossy(&decoded).contains("canary"),
            "{shown}"
        );
    });
}
