//! A JSON object whose large values stay text until somebody looks at them.
//!
//! Parsed, a list of small objects takes some forty times its text. Most handlers run in another
//! process and are sent text, so a worker need never parse their properties.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde::de::{MapAccess, Visitor};
use serde::{Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::{Object, fields};

/// An object or array with more text than this is kept as text.
const LARGE: usize = 4096;
/// About what a parsed value takes, for each comma, colon and opening bracket in its text.
const BYTES_A_MARK: usize = 128;

/// Its keys keep their order, and a clone shares the text.
#[derive(Clone, Default)]
pub struct LazyObject {
    /// The object, with each large value replaced by `{}` or `[]`.
    outline: Object,
    large: Vec<(String, Arc<Large>)>,
    /// The estimated memory of `outline`. It is 0 for a small object.
    outline_bytes: usize,
}

struct Large {
    text: Box<RawValue>,
    parsed: OnceLock<Value>,
}

impl LazyObject {
    /// Parses text that must be one JSON object. The error completes "the … ".
    pub(crate) fn parse(json: &[u8]) -> Result<Self, String> {
        if json.len() <= LARGE || !json.trim_ascii_start().starts_with(b"{") {
            return fields::parse_object(json).map(Self::from);
        }
        let mut parser = serde_json::Deserializer::from_slice(json);
        let object = parser.deserialize_map(Self::default()).and_then(|object| parser.end().map(|()| object));
        object.map_err(|error| format!("is not valid JSON: {error}"))
    }

    pub(crate) fn compacted(self) -> Self {
        let text = self.to_text();
        if text.get().len() > LARGE { Self::parse(text.get().as_bytes()).unwrap_or(self) } else { self }
    }

    pub(crate) fn outline(&self) -> &Object {
        &self.outline
    }

    /// Parses a large value at the first call, and keeps it.
    pub fn get(&self, name: &str) -> Option<&Value> {
        match self.large(name) {
            Some(large) => Some(large.parsed.get_or_init(|| large.parse())),
            None => self.outline.get(name),
        }
    }

    /// One field of the object at `name`, without parsing the others.
    pub(crate) fn peek(&self, name: &str, field: &str) -> Option<Value> {
        match self.large(name) {
            Some(large) if !large.text.get().contains(field) => None,
            Some(large) => Self::parse(large.text.get().as_bytes()).ok()?.outline.shift_remove(field),
            None => self.outline.get(name)?.get(field).cloned(),
        }
    }

    pub fn insert(&mut self, name: String, value: Value) {
        self.large.retain(|(known, _)| *known != name);
        self.outline.insert(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        self.large.retain(|(known, _)| known != name);
        self.outline.shift_remove(name);
    }

    /// Roughly the bytes of memory that it takes as it is, and that parsing the rest would add.
    pub fn memory(&self) -> (usize, usize) {
        let texts = || self.large.iter().map(|(_, large)| large.text.get());
        (self.outline_bytes + texts().map(str::len).sum::<usize>(), texts().map(parsed_size).sum())
    }

    pub fn to_text(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(self).expect("strings and JSON values always serialise")
    }

    fn large(&self, name: &str) -> Option<&Large> {
        self.large.iter().find(|(known, _)| known == name).map(|(_, large)| &**large)
    }

    fn add_text(&mut self, name: String, text: &str) -> serde_json::Result<()> {
        let empty = match text.as_bytes() {
            [b'{', ..] if text.len() > LARGE => Value::Object(Object::new()),
            [b'[', ..] if text.len() > LARGE => Value::Array(Vec::new()),
            _ => {
                self.outline_bytes += BYTES_A_MARK + parsed_size(text);
                return serde_json::from_str(text).map(|value| self.insert(name, value));
            }
        };
        // Skipping over text finds every fault but half a surrogate pair, and the parser's own reserved keys.
        if ["\\ud", "\\uD", "$serde_json"].iter().any(|doubtful| text.contains(doubtful)) {
            serde_json::from_str::<Value>(text)?;
        }
        // Handlers are sent one line. In valid JSON a line break is only ever spacing.
        let text = RawValue::from_string(text.replace(['\n', '\r'], ""))?;
        self.insert(name.clone(), empty);
        self.large.push((name, Arc::new(Large { text, parsed: OnceLock::new() })));
        Ok(())
    }
}

fn parsed_size(text: &str) -> usize {
    let is_string = text.starts_with('"');
    text.len()
        + if is_string {
            0
        } else {
            BYTES_A_MARK * text.bytes().filter(|byte| matches!(byte, b',' | b':' | b'{' | b'[')).count()
        }
}

impl Large {
    fn parse(&self) -> Value {
        // It was checked as it was read.
        serde_json::from_str(self.text.get()).unwrap_or_default()
    }
}

impl<'de> Visitor<'de> for LazyObject {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, text)) = map.next_entry::<String, &RawValue>()? {
            self.add_text(name, text.get()).map_err(serde::de::Error::custom)?;
        }
        Ok(self)
    }
}

impl Serialize for LazyObject {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Either<'a> {
            Text(&'a RawValue),
            Parsed(&'a Value),
        }
        let either =
            |name, value| self.large(name).map_or(Either::Parsed(value), |large| Either::Text(&large.text));
        to.collect_map(self.outline.iter().map(|(name, value)| (name, either(name, value))))
    }
}

impl Extend<(String, Value)> for LazyObject {
    fn extend<I: IntoIterator<Item = (String, Value)>>(&mut self, fields: I) {
        fields.into_iter().for_each(|(name, value)| self.insert(name, value));
    }
}

impl From<Object> for LazyObject {
    fn from(outline: Object) -> Self {
        Self { outline, ..Self::default() }
    }
}

impl From<LazyObject> for Object {
    fn from(LazyObject { mut outline, large, .. }: LazyObject) -> Self {
        outline.extend(large.into_iter().map(|(name, large)| (name, large.parse())));
        outline
    }
}

impl fmt::Debug for LazyObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.outline.fmt(f)
    }
}
