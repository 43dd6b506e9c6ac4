//! OSS, with its signatures checked by its official SDK.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use stackhand_transport::alibaba::{self, OssObject};
use tempfile::{NamedTempFile, TempDir};

use super::credentials::role;
use super::{KEY_ID, SECRET, assert_refused, assert_unavailable, settings_for, transports};
use crate::peers::python;
use crate::support::until;
use crate::web::endpoint::Endpoint;

const OBJECT: OssObject = OssObject { region: "cn-beijing", bucket: "code", name: "v1/a b+界.zip" };

/// Plays STS, whose key's id is the OIDC token that it was shown, and OSS, for which the key `old` has expired.
async fn cloud() -> Endpoint {
    Endpoint::start(|call| {
        let error = |status, code| (status, format!("<Error><Code>{code}</Code></Error>")).into_response();
        Some(match url::form_urlencoded::parse(call.body.as_bytes()).find(|(name, _)| name == "OIDCToken") {
            Some((_, id)) => {
                let key = json!({"AccessKeyId": id, "AccessKeySecret": "role-secret", "SecurityToken": "CAIS+/=", "Expiration": "2999-01-01T00:00:00Z"});
                json!({"Credentials": key}).to_string().into_response()
            }
            None if call.headers["authorization"].contains("=old/") => error(StatusCode::FORBIDDEN, "SecurityTokenExpired"),
            None if call.target.ends_with(".zip") => "content".into_response(),
            None => error(StatusCode::NOT_FOUND, "NoSuchKey"),
        })
    })
    .await
}

async fn assert_last_call_is_signed_with(cloud: &Endpoint, key: Value) {
    let call = cloud.calls().pop().unwrap();
    assert_eq!(call.target, "/code/v1/a%20b%2B%E7%95%8C.zip");
    assert_eq!(call.headers.get("x-oss-security-token").map(String::as_str), key[2].as_str());
    let object = [OBJECT.region, OBJECT.bucket, OBJECT.name];
    let job = json!({"url": cloud.url, "call": call, "key": key, "object": object});
    let signature = python(include_str!("sdk_oss.py"), &[&job.to_string()]).await;
    assert_eq!(call.headers["authorization"], signature.trim_end());
}

#[tokio::test]
async fn the_configured_key_signs() {
    let cloud = cloud().await;
    let got = transports(settings_for(&cloud.url)).oss_object(OBJECT, 100).await;
    assert_eq!(got, Ok(Some("content".into())));
    assert_last_call_is_signed_with(&cloud, json!([KEY_ID, SECRET, null])).await;
}

#[tokio::test]
async fn a_roles_key_signs_and_is_replaced_when_oss_turns_it_down() {
    let (cloud, token_file) = (cloud().await, NamedTempFile::new().unwrap());
    std::fs::write(&token_file, "old").unwrap();
    let transports = transports(role(&cloud.url, token_file.path().to_str().unwrap()));
    assert_unavailable(transports.oss_object(OBJECT, 100).await, "SecurityTokenExpired");
    assert_last_call_is_signed_with(&cloud, json!(["old", "role-secret", "CAIS+/="])).await;

    std::fs::write(&token_file, "new").unwrap();
    until("a download works", async || transports.oss_object(OBJECT, 100).await.is_ok()).await;
    assert_last_call_is_signed_with(&cloud, json!(["new", "role-secret", "CAIS+/="])).await;
}

#[tokio::test]
async fn a_server_and_a_folder_both_stop_at_the_limit_and_refuse_what_is_no_object() {
    let (cloud, folder) = (cloud().await, TempDir::new().unwrap());
    std::fs::create_dir_all(folder.path().join("code/v1")).unwrap();
    std::fs::write(folder.path().join("code").join(OBJECT.name), "content").unwrap();
    let local = url::Url::from_file_path(folder.path()).ok();
    let local = alibaba::Settings { oss_endpoint: local, ..settings_for(&cloud.url) };
    for (settings, missing) in [(settings_for(&cloud.url), "HTTP 404"), (local, "No such file")] {
        let transports = transports(settings);
        assert_eq!(transports.oss_object(OBJECT, 7).await, Ok(Some("content".into())));
        assert_eq!(transports.oss_object(OBJECT, 6).await, Ok(None));
        assert_refused(transports.oss_object(OssObject { name: "nope", ..OBJECT }, 100).await, missing);
        for bad in [OssObject { name: "../code/a.zip", ..OBJECT }, OssObject { bucket: "a/b", ..OBJECT }] {
            assert_refused(transports.oss_object(bad, 100).await, "not the name of an object");
        }
    }
}
