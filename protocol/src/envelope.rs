//! The wrappers that topics and queue clients put around a request.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::Timestamp;

/// Base64 around a notification around base64 is the deepest that any client goes.
const MAX_LAYERS: usize = 3;

/// A message with its wrappers taken off.
#[derive(Debug, PartialEq, Eq)]
pub struct Opened<'a> {
    pub payload: Cow<'a, [u8]>,
    /// The ARN of the SNS topic, or the name of the MNS topic, that the envelope names.
    pub topic: Option<String>,
    pub published_at: Option<Timestamp>,
    /// The message attributes that an SNS envelope carries.
    pub attributes: Vec<(String, String)>,
}

/// Takes off SNS envelopes, MNS notifications in JSON or XML, and base64.
/// Anything else comes back as it is, for the request's parser to judge.
pub fn open(message: &[u8]) -> Opened<'_> {
    let mut opened =
        Opened { payload: Cow::Borrowed(message), topic: None, published_at: None, attributes: Vec::new() };
    for _ in 0..MAX_LAYERS {
        let text = opened.payload.trim_ascii();
        let notification = match text.first() {
            // Nearly always a plain request, which is not worth a second parse.
            Some(b'{') if !str::from_utf8(text).is_ok_and(|text| text.contains("\"Topic")) => None,
            Some(b'{') => serde_json::from_slice::<Notification>(text).ok(),
            Some(b'<') => quick_xml::de::from_reader::<_, Notification>(text).ok(),
            _ => match decode_base64(text) {
                Some(decoded) => {
                    opened.payload = decoded.into();
                    continue;
                }
                None => None,
            },
        };
        match notification.filter(Notification::is_envelope) {
            Some(notification) => opened = notification.into(),
            None => break,
        }
    }
    opened
}

fn decode_base64(text: &[u8]) -> Option<Vec<u8>> {
    let unbroken: Vec<u8> = text.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    BASE64.decode(unbroken).ok().filter(|decoded| matches!(decoded.trim_ascii().first(), Some(b'{' | b'<')))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Notification {
    message: String,
    request_type: Option<IgnoredAny>,
    topic_arn: Option<String>,
    topic_name: Option<String>,
    timestamp: Option<String>,
    publish_time: Option<Millis>,
    #[serde(default)]
    message_attributes: std::collections::BTreeMap<String, Attribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Attribute {
    value: String,
}

/// MNS writes a time as a number, as a string, or as an element's text.
#[derive(Deserialize)]
#[serde(transparent)]
struct Millis(serde_json::Value);

impl Millis {
    fn timestamp(&self) -> Option<Timestamp> {
        let text = self.0.get("$text").unwrap_or(&self.0);
        text.as_i64().or_else(|| text.as_str()?.parse().ok()).map(Timestamp::from_millis)
    }
}

impl Notification {
    /// A request may have a field of its own called `Message`.
    fn is_envelope(&self) -> bool {
        self.request_type.is_none() && (self.topic_arn.is_some() || self.topic_name.is_some())
    }
}

impl From<Notification> for Opened<'_> {
    fn from(notification: Notification) -> Self {
        let sns_time = notification.timestamp.as_deref().and_then(Timestamp::parse);
        Self {
            payload: notification.message.into_bytes().into(),
            topic: notification.topic_arn.or(notification.topic_name),
            published_at: sns_time.or_else(|| notification.publish_time?.timestamp()),
            attributes: notification
                .message_attributes
                .into_iter()
                .map(|(name, attribute)| (name, attribute.value))
                .collect(),
        }
    }
}
