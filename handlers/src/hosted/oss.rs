//! Gets a function's code from Alibaba Cloud's Object Storage Service, or from a folder in its place.

use std::path::{Component, Path};
use std::time::Duration;

use aws_lc_rs::{digest, hmac};
use stackhand_protocol::{Timestamp, redact};
use tokio::io::AsyncReadExt;
use url::{Host, Url};

const TOO_LARGE: &str = "it is larger than limits.package_size";

struct Key {
    id: String,
    secret: String,
    token: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) async fn get(region: &str, bucket: &str, object: &str, limit: usize) -> Result<Vec<u8>, String> {
    let is_label =
        |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_label(bucket)
        || !is_label(region)
        || !Path::new(object).components().all(|part| matches!(part, Component::Normal(_)))
    {
        return Err("that is not the name of an object".to_owned());
    }
    let key = variable("ALIBABA_CLOUD_ACCESS_KEY_ID").zip(variable("ALIBABA_CLOUD_ACCESS_KEY_SECRET"));
    let key = key.map(|(id, secret)| Key { id, secret, token: variable("ALIBABA_CLOUD_SECURITY_TOKEN") });
    let endpoint =
        variable("OSS_ENDPOINT").or(key.as_ref().map(|_| format!("https://oss-{region}.aliyuncs.com")));
    let endpoint =
        endpoint.ok_or("the worker needs OSS_ENDPOINT, or ALIBABA_CLOUD_ACCESS_KEY_ID and its secret")?;
    let mut url =
        Url::parse(&endpoint).map_err(|_| "OSS_ENDPOINT must be an https://, http:// or file:// URL")?;
    let resource = format!("/{bucket}/{}", encoded(object));
    match url.host() {
        None => {
            return read_file(
                &url.to_file_path().map_err(|()| "OSS_ENDPOINT names no folder")?.join(bucket).join(object),
                limit,
            )
            .await;
        }
        Some(Host::Domain(domain)) if domain != "localhost" => {
            url.set_host(Some(&format!("{bucket}.{domain}"))).map_err(|error| error.to_string())?;
            url.set_path(&encoded(object));
        }
        Some(_) => url.set_path(&resource),
    }
    let headers =
        key.map(|key| signed_headers(&key, region, &resource, Timestamp::now())).unwrap_or_default();
    download(url, headers, limit).await
}

async fn read_file(path: &Path, limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let file = tokio::fs::File::open(path).await.map_err(|error| error.to_string())?;
    file.take(limit as u64 + 1).read_to_end(&mut bytes).await.map_err(|error| error.to_string())?;
    if bytes.len() > limit { Err(TOO_LARGE.to_owned()) } else { Ok(bytes) }
}

async fn download(url: Url, headers: Vec<(&'static str, String)>, limit: usize) -> Result<Vec<u8>, String> {
    let failed = |error: reqwest::Error| redact::error_chain(&error.without_url());
    let client = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .read_timeout(Duration::from_secs(30));
    let request = client.build().map_err(failed)?.get(url);
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let mut response = request.send().await.map_err(failed)?;
    if !response.status().is_success() {
        return Err(format!("OSS answered {}", response.status()));
    }
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        bytes.extend(chunk);
        if bytes.len() > limit {
            return Err(TOO_LARGE.to_owned());
        }
    }
    Ok(bytes)
}

fn encoded(object: &str) -> String {
    let byte = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() || b"-_.~/".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    object.bytes().map(byte).collect()
}

/// Version 4 of OSS's signature, for a GET with no query.
fn signed_headers(key: &Key, region: &str, resource: &str, now: Timestamp) -> Vec<(&'static str, String)> {
    let time = now.to_string()[..19].replace(['-', ':'], "") + "Z";
    let mut headers =
        vec![("x-oss-content-sha256", "UNSIGNED-PAYLOAD".to_owned()), ("x-oss-date", time.clone())];
    headers.extend(key.token.clone().map(|token| ("x-oss-security-token", token)));
    let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let request =
        digest::digest(&digest::SHA256, format!("GET\n{resource}\n\n{lines}\n\nUNSIGNED-PAYLOAD").as_bytes());
    let scope = format!("{}/{region}/oss/aliyun_v4_request", &time[..8]);
    let text = format!("OSS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex::encode(request));
    let sign = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
    };
    let signature = hex::encode(
        scope.split('/').chain([&*text]).fold(format!("aliyun_v4{}", key.secret).into_bytes(), sign),
    );
    headers.push((
        "authorization",
        format!("OSS4-HMAC-SHA256 Credential={}/{scope},Signature={signature}", key.id),
    ));
    headers
}

#[cfg(test)]
mod tests {
    use axum::Router;
    use axum::http::HeaderMap;
    use axum::routing::get;

    use super::*;

    /// The signature is the one that Alibaba Cloud's Python SDK, oss2, makes for the same request.
    #[test]
    fn the_signature_agrees_with_the_official_sdk() {
        let key = Key { id: "id".into(), secret: "secret".into(), token: Some("token".into()) };
        let now = Timestamp::parse("2026-01-02T03:04:05Z").unwrap();
        let headers =
            signed_headers(&key, "cn-hangzhou", &format!("/bucket/{}", encoded("v1/a b+界.zip")), now);
        assert_eq!(
            headers.last().unwrap().1,
            "OSS4-HMAC-SHA256 Credential=id/20260102/cn-hangzhou/oss/aliyun_v4_request,\
             Signature=1627ec1901544047fbf3f7c571adac5a8a3648ba2e3ea53f0751b0de0f651837"
        );
    }

    #[tokio::test]
    async fn a_download_sends_its_headers_and_stops_at_the_limit() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let echo = async |headers: HeaderMap| headers["x-oss-date"].as_bytes().to_vec();
        tokio::spawn(axum::serve(listener, Router::new().route("/a", get(echo))).into_future());
        let fetch =
            |path, limit| download(base.join(path).unwrap(), vec![("x-oss-date", "today".into())], limit);
        assert_eq!(fetch("/a", 5).await.unwrap(), b"today");
        assert_eq!(fetch("/a", 4).await.unwrap_err(), TOO_LARGE);
        assert_eq!(fetch("/b", 5).await.unwrap_err(), "OSS answered 404 Not Found");
    }
}
