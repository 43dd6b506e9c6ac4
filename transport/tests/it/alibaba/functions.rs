//! Function Compute, side by side with its official SDKs.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;
use stackhand_protocol::settings::Secret;
use stackhand_transport::{Error, Published, Publisher, alibaba};

use super::{KEY_ID, SECRET, assert_refused, assert_unavailable, settings_for, transports};
use crate::peers::python;
use crate::support::{message, token};
use crate::web::endpoint::Endpoint;

async fn invoke(at: &Endpoint, sts: Option<&str>, resource: &str, body: String) -> Result<Published, Error> {
    let settings = alibaba::Settings { security_token: sts.map(Secret::new), ..settings_for(&at.url) };
    transports(settings).publish(&token(&format!("acs:fc:cn-hangzhou:123:{resource}")), &message(body)).await
}

async fn compare(resource: &str, service: Option<&str>, qualifier: Option<&str>, sts: Option<&str>) {
    let endpoint = Endpoint::start(|_| Some(StatusCode::ACCEPTED.into_response())).await;
    assert_eq!(invoke(&endpoint, sts, resource, r#"{"a": "界"}"#.into()).await, Ok(Published::Accepted));
    let ours = endpoint.calls().remove(0);

    let key = json!([KEY_ID, SECRET, sts]);
    let job =
        json!({"url": endpoint.url, "call": ours, "key": key, "service": service, "qualifier": qualifier});
    let signature = python(include_str!("sdk_functions.py"), &[&job.to_string()]).await;
    assert_eq!(ours.headers["authorization"], signature.trim_end());

    let theirs = endpoint.calls().remove(1);
    assert_eq!((&ours.method, &ours.target, &ours.body), (&theirs.method, &theirs.target, &theirs.body));
    for (name, value) in theirs.headers.iter().filter(|(name, _)| name.starts_with("x-")) {
        match &**name {
            "x-acs-credentials-provider" => {}
            "x-acs-date" => assert_eq!(ours.headers[name].len(), value.len()),
            "x-acs-signature-nonce" => assert!(ours.headers[name] != *value),
            _ => assert_eq!(ours.headers.get(name), Some(value), "{name}"),
        }
    }
}

#[tokio::test]
async fn a_call_to_2_0_is_made_and_signed_as_the_official_sdk_does_it() {
    compare("services/math/functions/add", Some("math"), None, None).await;
    compare("services/math.prod/functions/add", Some("math"), Some("prod"), Some("CAIS+/=")).await;
}

#[tokio::test]
async fn a_call_to_3_0_is_made_and_signed_as_the_official_sdk_does_it() {
    compare("functions/add", None, None, None).await;
    compare("functions/add.prod", None, Some("prod"), Some("CAIS+/=")).await;
}

#[tokio::test]
async fn an_error_names_its_cause_and_no_credential() {
    let endpoint = Endpoint::start(|call| {
        let (status, body) = match call.target.rsplit('/').nth(1)? {
            "old" => (404, json!({"ErrorCode": "FunctionNotFound", "ErrorMessage": "no such function"})),
            "new" => (403, json!({"Code": "SignatureDoesNotMatch", "Message": format!("{:?}", call.headers["x-acs-security-token"])})),
            _ => (429, json!({"Code": "ResourceThrottled"})),
        };
        Some((StatusCode::from_u16(status).ok()?, body.to_string()).into_response())
    })
    .await;
    let call = async |resource| invoke(&endpoint, Some("canary"), resource, "{}".into()).await;
    assert_refused(
        call("services/s/functions/old").await,
        "functions/old: HTTP 404 FunctionNotFound no such",
    );
    assert_refused(call("functions/new").await, r#"SignatureDoesNotMatch "*****" (check the access key"#);
    assert_unavailable(call("functions/busy").await, "ResourceThrottled");

    assert_refused(invoke(&endpoint, None, "functions/busy", "x".repeat(131_073)).await, "131073 bytes");
    assert_eq!(endpoint.calls().len(), 3);
}
