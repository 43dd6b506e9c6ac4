//! The signature that ROS puts in the body of a call to a web token.
//!
//! ROS describes the signed text loosely and gives no example with a key. Signing takes the plainest
//! reading, and verifying accepts every plausible one, all of which need the key.

use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use md5::{Digest, Md5};
use serde_json::json;
use stackhand_protocol::settings::Secret;
use stackhand_protocol::{Object, Timestamp};
use url::Url;

use super::HttpConfig;
use super::canonical::{self, COMPACT, SPACED, Separators};

pub const SIGNATURE_FIELD: &str = "Signature";
/// How far the signature's date may be from now, either way, as for Alibaba Cloud's own APIs.
const FRESH_FOR: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSignature {
    #[error("the request has no Signature; set HttpConfig.SignKey in the template")]
    Missing,
    #[error("Signature must hold a Date such as 2030-01-31T12:00:00Z and a Value of 40 hex digits")]
    Malformed,
    #[error("Signature.Date is more than 15 minutes from this host's clock")]
    Stale,
    #[error(
        "the signature does not match; SignKey, ContentType, Headers and the URL must equal the template's"
    )]
    Mismatch,
}

impl HttpConfig {
    /// Checks that `request` was signed lately, with this configuration and one of `keys`, for a token that
    /// names `url`.
    pub fn verify(
        &self,
        keys: &[Secret],
        request: &Object,
        url: &Url,
        now: Timestamp,
    ) -> Result<(), InvalidSignature> {
        let signature = request.get(SIGNATURE_FIELD).ok_or(InvalidSignature::Missing)?;
        let read = || {
            let date = signature["Date"].as_str()?;
            let tag = hex::decode(signature["Value"].as_str()?).ok().filter(|tag| tag.len() == 20)?;
            Some((date, Timestamp::parse(date)?, tag))
        };
        let (date, signed_at, tag) = read().ok_or(InvalidSignature::Malformed)?;
        if now.since(signed_at).max(signed_at.since(now)) > FRESH_FOR {
            return Err(InvalidSignature::Stale);
        }
        let keys: Vec<_> = keys.iter().map(hmac_key).collect();
        let matches = |text: &String| keys.iter().any(|key| hmac::verify(key, text.as_bytes(), &tag).is_ok());
        self.readings(request, date, url).iter().any(matches).then_some(()).ok_or(InvalidSignature::Mismatch)
    }

    pub(super) fn sign(&self, key: &Secret, request: &mut Object, url: &Url, now: Timestamp) {
        let date = humantime::format_rfc3339_seconds(now.into()).to_string();
        let text = self.text(&hex::encode(md5(request, SPACED)), &date, &self.header_lines(), url.as_str());
        let value = hex::encode(hmac::sign(&hmac_key(key), text.as_bytes()));
        request.insert(SIGNATURE_FIELD.to_owned(), json!({ "Date": date, "Value": value }));
    }

    fn readings(&self, request: &Object, date: &str, url: &Url) -> Vec<String> {
        let digests = [SPACED, COMPACT]
            .map(|separators| md5(request, separators))
            .map(|digest| [hex::encode(digest), hex::encode_upper(digest), BASE64.encode(digest)]);
        let mut header_parts = vec![self.header_lines()];
        header_parts.extend(self.headers.is_empty().then(|| "\n".to_owned()));
        // Parsing adds a slash to a URL that was typed with no path.
        let mut urls = vec![url.as_str()];
        urls.extend(url.as_str().strip_suffix('/').filter(|_| url.path() == "/" && url.query().is_none()));

        let mut texts = Vec::new();
        for digest in digests.as_flattened() {
            for headers in &header_parts {
                texts.extend(urls.iter().map(|url| self.text(digest, date, headers, url)));
            }
        }
        texts
    }

    fn header_lines(&self) -> String {
        self.headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect()
    }

    fn text(&self, digest: &str, date: &str, header_lines: &str, url: &str) -> String {
        format!("POST\n{}\n{digest}\n{date}\n{header_lines}{url}", self.content_type)
    }
}

fn hmac_key(key: &Secret) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key.expose().as_bytes())
}

fn md5(request: &Object, separators: Separators) -> [u8; 16] {
    let unsigned = request.iter().filter(|(name, _)| *name != SIGNATURE_FIELD);
    Md5::digest(canonical::object(unsigned, separators)).into()
}
