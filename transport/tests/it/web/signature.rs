use std::time::Duration;

use axum::response::Response;
use serde_json::{Value, json};
use stackhand_protocol::Timestamp;
use stackhand_protocol::settings::Secret;
use stackhand_transport::Publisher;
use stackhand_transport::web::HttpConfig;
use stackhand_transport::web::InvalidSignature::{self, Malformed, Mismatch, Missing, Stale};

use super::endpoint::Endpoint;
use super::{allowing, object};
use crate::peers::python;
use crate::support::{message, token};

const DATE: &str = "2030-01-31T12:00:00Z";
const URL: &str = "https://hooks.example/ros";
/// All that Python and serde_json write differently.
const AWKWARD: &str = r#"{"z": "é界🦀\u007f\u0001\b\n\"\\/", "a": {"🦀": [], "\uffee": {}, "B": [null, true]},
    "n": [1.10, 1E3, 1e16, 9999999999999998.0, 0.0001, 0.00001, -1.5e-300, -0, -0.0, 123456789012345678901234567890]}"#;

async fn by_python(body: &str, config: &Value, url: &str) -> Vec<Value> {
    let job = json!({"body": body, "config": config, "url": url});
    serde_json::from_str(&python(include_str!("signatures.py"), &[&job.to_string()]).await).unwrap()
}

fn verify(request: &Value, config: &Value, url: &str, now: Timestamp) -> Result<(), InvalidSignature> {
    let keys: Vec<_> = config["SignKey"].as_str().map(Secret::new).into_iter().collect();
    let config = HttpConfig::parse(&object(config.clone())).unwrap();
    config.verify(&keys, request.as_object().unwrap(), &url.parse().unwrap(), now)
}

fn dated() -> (Value, Timestamp) {
    let mut request: Value = serde_json::from_str(AWKWARD).unwrap();
    request["Signature"] = json!({"Date": DATE});
    (request, Timestamp::parse(DATE).unwrap())
}

#[tokio::test]
async fn what_is_sent_is_signed_as_python_signs_it() {
    let endpoint = Endpoint::start(|_| Some(Response::default())).await;
    let url = format!("{}/ros?a=b", endpoint.url);
    let full =
        json!({"SignKey": "ké", "ContentType": "text/json", "Headers": {"b": "2", "X-A": "1", "X": 0}});
    for config in [json!({"SignKey": "key"}), full] {
        let mut sent = message(AWKWARD);
        sent.http_config = Some(object(config.clone()));
        allowing(&endpoint.url).publish(&token(&url), &sent).await.unwrap();

        let body = endpoint.calls().pop().unwrap().body;
        let mut request: Value = serde_json::from_str(&body).unwrap();
        assert_eq!(verify(&request, &config, &url, Timestamp::now()), Ok(()));
        let signature = request.as_object_mut().unwrap().shift_remove("Signature").unwrap();
        assert_eq!(signature["Value"], by_python(&body, &config, &url).await[0]);
        assert_eq!(request, serde_json::from_str::<Value>(AWKWARD).unwrap());
    }
}

#[tokio::test]
async fn each_reading_of_the_description_verifies() {
    let ((mut request, now), config) = (dated(), json!({"SignKey": "key"}));
    for url in [URL, "https://hooks.example", "https://hooks.example/"] {
        let values = by_python(&request.to_string(), &config, url).await;
        assert_eq!(values.len(), 12);
        for value in values {
            request["Signature"]["Value"] = value;
            assert_eq!(verify(&request, &config, url, now), Ok(()));
        }
    }
}

#[tokio::test]
async fn any_change_and_any_old_signature_is_refused() {
    let ((mut request, now), config) = (dated(), json!({"SignKey": "key", "Headers": {"A": "1"}}));
    request["Signature"]["Value"] = by_python(&request.to_string(), &config, URL).await.remove(0);
    let changed = |value: &Value, name: &str, to: Value| {
        let mut value = value.clone();
        value[name] = to;
        value
    };

    let (window, second) = (Duration::from_secs(900), Duration::from_secs(1));
    assert_eq!(verify(&request, &config, URL, now + window), Ok(()));
    assert_eq!(verify(&request, &config, URL, now + window + second), Err(Stale));
    assert_eq!(verify(&request, &config, URL, now - window - second), Err(Stale));

    assert_eq!(verify(&request, &config, "https://hooks.example/other", now), Err(Mismatch));
    for (name, to) in [("SignKey", json!("other")), ("ContentType", json!("a/b")), ("Headers", json!({}))] {
        assert_eq!(verify(&request, &changed(&config, name, to), URL, now), Err(Mismatch), "{name}");
    }
    let signature = |name, to| changed(&request, "Signature", changed(&request["Signature"], name, to));
    for (request, expected) in [
        (changed(&request, "z", json!("other")), Mismatch),
        (signature("Date", json!("2030-01-31T12:00:01Z")), Mismatch),
        (signature("Value", json!("")), Malformed),
        (changed(&request, "Signature", json!("text")), Malformed),
        (json!({}), Missing),
    ] {
        assert_eq!(verify(&request, &config, URL, now), Err(expected));
    }
    assert_eq!(verify(&request, &json!({}), URL, now), Err(Mismatch));
}
