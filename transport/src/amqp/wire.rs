//! A message's properties and headers.

use std::time::Duration;

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use stackhand_protocol::Timestamp;

use crate::{Attributes, Message, dead_letter};

const PERSISTENT: u8 = 2;
/// The broker's counts of earlier deliveries. From 4.3 on, only the second includes releases.
const COUNTS: [&str; 2] = ["x-delivery-count", "x-acquired-count"];

pub(super) fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

pub(super) fn properties(message: &Message) -> BasicProperties {
    let mut headers = FieldTable::default();
    for (name, value) in message.attributes.to_pairs() {
        headers.insert(name.into(), text(&value));
    }
    persistent(headers).with_content_type("application/json".into())
}

fn persistent(headers: FieldTable) -> BasicProperties {
    BasicProperties::default().with_delivery_mode(PERSISTENT).with_headers(headers)
}

/// Keeps what describes the message, and drops what would make the broker expire, copy or refuse it.
pub(super) fn dead_letter_properties(original: &BasicProperties, reason: &str) -> BasicProperties {
    let mut headers = FieldTable::default();
    for (name, value) in original.headers().iter().flat_map(FieldTable::inner) {
        if !COUNTS.contains(&name.as_str()) && !matches!(name.as_str(), "CC" | "BCC") {
            headers.insert(name.clone(), value.clone());
        }
    }
    headers.insert(dead_letter::REASON.into(), text(&dead_letter::reason(reason)));
    let mut properties = persistent(headers);
    if let Some(content_type) = original.content_type() {
        properties = properties.with_content_type(content_type.clone());
    }
    if let Some(id) = original.message_id() {
        properties = properties.with_message_id(id.clone());
    }
    if let Some(seconds) = original.timestamp() {
        properties = properties.with_timestamp(*seconds);
    }
    properties
}

pub(super) fn attributes(properties: &BasicProperties) -> Attributes {
    let sent_at = properties.timestamp().filter(|seconds| *seconds > 0).map(|seconds| {
        let end_of_second = Duration::from_secs(seconds) + Duration::from_millis(999);
        (Timestamp::from_millis(0) + end_of_second).min(Timestamp::now())
    });
    let mut attributes = Attributes { sent_at, ..Attributes::default() };
    for (name, value) in properties.headers().iter().flat_map(FieldTable::inner) {
        if let Some(value) = as_text(value) {
            attributes.read(name.as_str(), &value);
        }
    }
    attributes
}

/// A classic queue only says whether there were any.
pub(super) fn earlier_deliveries(properties: &BasicProperties, redelivered: bool) -> u32 {
    if !redelivered {
        return 0;
    }
    COUNTS.iter().filter_map(|name| header(properties, name)?.parse().ok()).fold(1, u32::max)
}

/// Ours, else the broker's own.
pub(super) fn dead_letter_reason(properties: &BasicProperties) -> Option<String> {
    header(properties, dead_letter::REASON).or_else(|| header(properties, "x-first-death-reason"))
}

fn header(properties: &BasicProperties, name: &str) -> Option<String> {
    as_text(properties.headers().as_ref()?.inner().get(name)?)
}

/// Clients pick the type of a number by its size.
fn as_text(value: &AMQPValue) -> Option<String> {
    match value {
        AMQPValue::LongString(text) => Some(text.to_string()),
        AMQPValue::ShortString(text) => Some(text.to_string()),
        AMQPValue::LongInt(number) => Some(number.to_string()),
        AMQPValue::LongUInt(number) => Some(number.to_string()),
        AMQPValue::LongLongInt(number) => Some(number.to_string()),
        _ => None,
    }
}
