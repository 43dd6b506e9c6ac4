//! JSON as Python's `json.dumps(value, sort_keys=True)` writes it, which is the text that ROS signs.

use serde_json::{Number, Value};

#[derive(Clone, Copy)]
pub(super) struct Separators {
    item: &'static str,
    key: &'static str,
}

pub(super) const SPACED: Separators = Separators { item: ", ", key: ": " };
pub(super) const COMPACT: Separators = Separators { item: ",", key: ":" };

pub(super) fn object<'a>(
    fields: impl Iterator<Item = (&'a String, &'a Value)>,
    separators: Separators,
) -> String {
    let mut writer = Writer { json: String::new(), separators };
    writer.object(fields.collect());
    writer.json
}

struct Writer {
    json: String,
    separators: Separators,
}

impl Writer {
    fn value(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => self.object(fields.iter().collect()),
            Value::Array(items) => self.sequence(['[', ']'], items, Self::value),
            Value::String(text) => self.string(text),
            Value::Number(number) => self.json += &python_number(number),
            Value::Null | Value::Bool(_) => self.json += &value.to_string(),
        }
    }

    fn object(&mut self, mut fields: Vec<(&String, &Value)>) {
        fields.sort_unstable_by_key(|(name, _)| *name);
        self.sequence(['{', '}'], &fields, |writer, (name, value)| {
            writer.string(name);
            writer.json += writer.separators.key;
            writer.value(value);
        });
    }

    fn sequence<T>(&mut self, [open, close]: [char; 2], items: &[T], write: impl Fn(&mut Self, &T)) {
        self.json.push(open);
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.json += self.separators.item;
            }
            write(self, item);
        }
        self.json.push(close);
    }

    fn string(&mut self, text: &str) {
        for unit in Value::from(text).to_string().encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte @ ..0x7f) => self.json.push(byte.into()),
                _ => self.json += &format!("\\u{unit:04x}"),
            }
        }
    }
}

/// Integers are exact. Anything else passes through a double, so `1.10` is signed as `1.1`.
fn python_number(number: &Number) -> String {
    let text = number.to_string();
    if !text.contains(['.', 'e', 'E']) {
        return if text == "-0" { "0".to_owned() } else { text };
    }
    let Some(float) = number.as_f64() else { return text };
    // Rust turns to an exponent at the same sizes as Python, but writes it with no sign or padding.
    let shortest = format!("{float:?}");
    match shortest.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => shortest,
    }
}
