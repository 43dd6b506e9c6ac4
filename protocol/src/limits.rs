use serde::Deserialize;
use serde_json::Value;

use crate::settings;

/// The `[limits]` section: sizes past which input is refused.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    #[serde(deserialize_with = "settings::size")]
    pub request_size: usize,
    #[serde(deserialize_with = "settings::up_to::<_, 100>")]
    pub nesting: usize,
    #[serde(deserialize_with = "settings::size")]
    pub handler_output: usize,
    #[serde(deserialize_with = "settings::positive")]
    pub pending_operations: usize,
    #[serde(deserialize_with = "settings::size")]
    pub template_size: usize,
    #[serde(deserialize_with = "settings::positive")]
    pub template_resources: usize,
    #[serde(deserialize_with = "settings::size")]
    pub package_size: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_size: 1 << 20,
            nesting: 64,
            handler_output: 1 << 20,
            pending_operations: 100_000,
            template_size: 4 << 20,
            template_resources: 2000,
            package_size: 250 << 20,
        }
    }
}

impl Limits {
    /// Checks JSON text before it is parsed, so that depth never reaches a recursive parser.
    pub fn allows_nesting(&self, json: &[u8]) -> bool {
        let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
        for byte in json {
            match byte {
                _ if escaped => escaped = false,
                b'\\' if in_string => escaped = true,
                b'"' => in_string = !in_string,
                b'{' | b'[' if !in_string => depth += 1,
                b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth > self.nesting {
                return false;
            }
        }
        true
    }
}

/// The bytes that `text` takes inside a JSON string.
pub(crate) fn escaped_len(text: &str) -> usize {
    text.chars()
        .map(|c| match c {
            '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
            '\0'..='\u{1f}' => 6,
            _ => c.len_utf8(),
        })
        .sum()
}

/// Names a value's type for an error, which must not quote the value: it may be a secret.
pub(crate) fn kind_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}
