//! MNS's XML.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// Of a message, and of a whole batch.
pub(super) const MAX_BYTES: usize = 64 * 1024;
pub(super) const MAX_BATCH: usize = 16;
const PROPERTY_TYPE: &str = "STRING";

/// A message, encoded.
pub(super) struct Outgoing {
    pub(super) xml: String,
    /// Properties are counted too, since MNS does not say that they are free.
    pub(super) size: usize,
}

impl Outgoing {
    /// The body goes as it is, or in base64 if XML cannot hold it.
    pub(super) fn new(body: &[u8], properties: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        let text = str::from_utf8(body).ok().filter(|text| text.chars().all(fits_xml));
        let text = text.map_or_else(|| BASE64.encode(body), str::to_owned);
        let (mut size, mut list) = (text.len(), String::new());
        for (name, mut value) in properties {
            value.retain(fits_xml);
            if !value.is_empty() {
                size += name.len() + value.len() + PROPERTY_TYPE.len();
                let fields = [("Name", name), ("Value", &value), ("Type", PROPERTY_TYPE)];
                list += &nest("PropertyValue", &fields.map(|(tag, text)| element(tag, text)).concat());
            }
        }
        let mut xml = element("MessageBody", &text);
        if !list.is_empty() {
            xml += &nest("UserProperties", &list);
        }
        Self { xml, size }
    }
}

fn fits_xml(c: char) -> bool {
    matches!(c, '\t' | '\n' | '\r' | ' '..='\u{fffd}' | '\u{10000}'..)
}

pub(super) fn document(root: &str, content: &str) -> String {
    let namespace = "http://mns.aliyuncs.com/doc/v1/";
    format!(r#"<?xml version="1.0" encoding="UTF-8"?><{root} xmlns="{namespace}">{content}</{root}>"#)
}

pub(super) fn nest(tag: &str, content: &str) -> String {
    format!("<{tag}>{content}</{tag}>")
}

pub(super) fn element(tag: &str, text: &str) -> String {
    // A parser would turn a bare carriage return into a line feed.
    nest(tag, &quick_xml::escape::partial_escape(text).replace('\r', "&#13;"))
}

/// A stray byte in one message must not make its whole batch unreadable.
pub(super) fn parse<T: DeserializeOwned>(xml: &[u8]) -> Option<T> {
    quick_xml::de::from_str(&String::from_utf8_lossy(xml)).ok()
}

/// `Messages` or `Errors`.
#[derive(Deserialize)]
pub(super) struct List<T> {
    #[serde(rename = "Message", alias = "Error")]
    pub(super) entries: Vec<T>,
}

/// What became of one message that was sent, or of one handle that was not deleted.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct EntryResult {
    pub(super) message_id: Option<String>,
    pub(super) receipt_handle: String,
    pub(super) error_code: String,
    pub(super) error_message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Incoming {
    pub(super) receipt_handle: String,
    #[serde(default)]
    pub(super) message_body: String,
    pub(super) enqueue_time: i64,
    pub(super) dequeue_count: u32,
    #[serde(default)]
    user_properties: Properties,
    #[serde(default)]
    system_properties: Properties,
}

impl Incoming {
    /// Alibaba's SDKs put `traceparent` among the system properties. Ours come last, so they win.
    pub(super) fn properties(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.system_properties.entries.iter().chain(&self.user_properties.entries);
        all.map(|property| (&*property.name, &*property.value))
    }
}

#[derive(Default, Deserialize)]
struct Properties {
    #[serde(default, rename = "PropertyValue", alias = "SystemPropertyValue")]
    entries: Vec<Property>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Property {
    name: String,
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Renewed {
    pub(super) receipt_handle: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct QueueAttributes {
    pub(super) visibility_timeout: u64,
    /// Alibaba has announced the end of these two counts, so a consumer must not need them.
    pub(super) active_messages: Option<u64>,
    pub(super) inactive_messages: Option<u64>,
    #[serde(default)]
    pub(super) delay_messages: u64,
}
