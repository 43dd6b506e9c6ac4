//! Gets an object from Object Storage Service, or from a folder in its place.

use std::path::{Component, Path};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::Method;
use tokio::io::AsyncReadExt;
use url::{Host, Url};

use super::call::{self, Fault};
use super::cloud::Cloud;
use super::credentials::Credentials;
use super::signing::Request;
use crate::Error;
use crate::web::http::escape;

const WHAT: &str = "GetObject";
/// For a whole download, which may be many megabytes.
const TIMEOUT: Duration = Duration::from_secs(300);

/// Where an object is in OSS.
#[derive(Debug, Clone, Copy)]
pub struct OssObject<'a> {
    pub region: &'a str,
    pub bucket: &'a str,
    pub name: &'a str,
}

impl OssObject<'_> {
    /// The parts go into a host name and a path, and must not be able to change either.
    fn is_valid(&self) -> bool {
        let is_label =
            |text: &str| !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        is_label(self.bucket)
            && is_label(self.region)
            && Path::new(self.name).components().all(|part| matches!(part, Component::Normal(_)))
    }

    fn path(&self) -> String {
        self.name.split('/').map(|segment| format!("/{}", escape(segment))).collect()
    }

    /// The origin and the path. The bucket goes into the host's name, or into the path if the host is local.
    fn address(&self, endpoint: &Url) -> (String, String) {
        let (origin, bucket) = (endpoint.origin().ascii_serialization(), self.bucket);
        match endpoint.host() {
            Some(Host::Domain(domain)) if domain != "localhost" => {
                (origin.replacen("://", &format!("://{bucket}."), 1), self.path())
            }
            _ => (origin, format!("/{bucket}{}", self.path())),
        }
    }

    fn sign(&self, request: Request, key: &super::credentials::Key, now: SystemTime) -> Request {
        request.signed_for_oss(key, self.region, &format!("/{}{}", self.bucket, self.path()), now)
    }
}

/// The object's content, or `None` if it is larger than `limit` bytes.
pub(super) async fn get(cloud: &Cloud, object: OssObject<'_>, limit: usize) -> Result<Option<Bytes>, Error> {
    if !object.is_valid() {
        return Err(refused("that is not the name of an object"));
    }
    let chosen = cloud.settings.chosen_oss_endpoint(std::env::var("OSS_ENDPOINT").ok())?;
    if let Some(url) = chosen.as_ref().filter(|url| url.scheme() == "file") {
        let folder = url.to_file_path().map_err(|()| refused("the OSS endpoint names no folder"))?;
        return read_file(&folder.join(object.bucket).join(object.name), limit).await.map_err(refused);
    }
    let key = match (&cloud.credentials, &chosen) {
        // A public bucket or an emulator needs no key.
        (Credentials::Absent(_), Some(_)) => None,
        (credentials, _) => Some(credentials.key().await?),
    };
    let endpoint = chosen.map_or_else(|| cloud.settings.usual_oss_origin(object.region).parse(), Ok);
    let (origin, path) = object.address(&endpoint.map_err(refused)?);
    let mut request = Request::new(Method::GET, origin, path, Bytes::new());
    if let Some(key) = &key {
        request = object.sign(request, key, SystemTime::now());
    }
    let request = request.build(cloud.http.client()?).timeout(TIMEOUT);
    let (status, body) = call::send_within(WHAT, request, limit).await?;
    if status.is_success() {
        return Ok(body);
    }
    let fault: Fault = body.and_then(|xml| quick_xml::de::from_reader(&*xml).ok()).unwrap_or_default();
    Err(key.map_or_else(|| fault.error(WHAT, status, []), |key| cloud.error(WHAT, status, &fault, &key)))
}

async fn read_file(path: &Path, limit: usize) -> std::io::Result<Option<Bytes>> {
    let mut bytes = Vec::new();
    tokio::fs::File::open(path).await?.take(limit as u64 + 1).read_to_end(&mut bytes).await?;
    Ok((bytes.len() <= limit).then(|| bytes.into()))
}

fn refused(why: impl ToString) -> Error {
    Error::Refused(why.to_string())
}

#[cfg(test)]
mod tests {
    use stackhand_protocol::settings::Secret;

    use super::super::credentials::Key;
    use super::*;

    const OBJECT: OssObject = OssObject { region: "cn-hangzhou", bucket: "bucket", name: "v1/a b+界.zip" };

    /// The signature is the one that Alibaba Cloud's Python SDK, oss2, makes for the same request.
    #[test]
    fn the_signature_agrees_with_the_official_sdk() {
        let key = Key { id: "id".into(), secret: Secret::new("secret"), token: Some(Secret::new("token")) };
        let now = humantime::parse_rfc3339("2026-01-02T03:04:05Z").unwrap();
        let request = Request::new(Method::GET, "http://127.0.0.1".into(), OBJECT.path(), Bytes::new());
        let request = OBJECT.sign(request, &key, now).build(&reqwest::Client::new()).build().unwrap();
        assert_eq!(
            request.headers()["authorization"],
            "OSS4-HMAC-SHA256 Credential=id/20260102/cn-hangzhou/oss/aliyun_v4_request,\
             Signature=1627ec1901544047fbf3f7c571adac5a8a3648ba2e3ea53f0751b0de0f651837"
        );
    }

    #[test]
    fn the_bucket_is_in_the_host_unless_that_is_local() {
        let url = |endpoint: &str| <[String; 2]>::from(OBJECT.address(&endpoint.parse().unwrap())).concat();
        assert_eq!(url("https://oss.test"), "https://bucket.oss.test/v1/a%20b%2B%E7%95%8C.zip");
        assert_eq!(url("http://localhost:9"), "http://localhost:9/bucket/v1/a%20b%2B%E7%95%8C.zip");
    }
}
