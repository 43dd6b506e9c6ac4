//! What a handler prints during one call.
//!
//! It is logged when the call ends, because only the result says which values are secret.

use std::cmp::Reverse;
use std::collections::VecDeque;

use serde_json::Value;
use stackhand_protocol::redact::{self, MASK};

const KEPT_BYTES: usize = 64 << 10;
const REASON_BYTES: usize = 1000;
/// Each spelling costs a pass over the text. With more, nothing is shown.
const MAX_SECRETS: usize = 1024;

/// Keeps the end of the output, and logs it when dropped: also when the call is cut short.
pub(super) struct Transcript {
    kept: VecDeque<u8>,
    skipped: usize,
    secrets: Vec<String>,
    span: tracing::Span,
}

impl Transcript {
    /// Logs in the current span, which during a call carries the RequestId.
    pub(super) fn new() -> Self {
        Self { kept: VecDeque::new(), skipped: 0, secrets: Vec::new(), span: tracing::Span::current() }
    }

    pub(super) fn push(&mut self, output: &[u8]) {
        self.kept.extend(output);
        let excess = self.kept.len().saturating_sub(KEPT_BYTES);
        self.kept.drain(..excess);
        self.skipped += excess;
    }

    /// Masks every string and number in `value`.
    pub(super) fn hide(&mut self, value: &Value) {
        match value {
            _ if self.secrets.len() > MAX_SECRETS => {}
            Value::String(text) if !text.trim().is_empty() => self.secrets.extend(spellings(text)),
            Value::Number(number) => self.secrets.push(number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.hide(item)),
            Value::Object(values) => values.values().for_each(|value| self.hide(value)),
            _ => {}
        }
    }

    pub(super) fn mask(&self, text: &str) -> String {
        if self.secrets.len() > MAX_SECRETS {
            return MASK.to_owned();
        }
        let mut secrets: Vec<_> = self.secrets.iter().collect();
        // A secret may hold a shorter one.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let marked = secrets.iter().fold(text.replace('\0', ""), |text, secret| text.replace(*secret, "\0"));
        marked.replace('\0', MASK)
    }

    /// `what` happened, followed by the last words of the output, which usually say why.
    pub(super) fn explain(&mut self, what: &str) -> String {
        let text = self.text();
        let start = text.ceil_char_boundary(text.len().saturating_sub(REASON_BYTES));
        match text[start..].trim() {
            "" => what.to_owned(),
            end => format!("{what}: {}{end}", if start > 0 { "…" } else { "" }),
        }
    }

    fn text(&mut self) -> String {
        let text = String::from_utf8_lossy(self.kept.make_contiguous()).into_owned();
        let text = self.mask(&text);
        // The cut may have gone through a secret, whose rest no longer matches.
        let unsure = self.secrets.iter().map(String::len).max().filter(|_| self.skipped > 0).unwrap_or(0);
        text[text.ceil_char_boundary(unsure)..].to_owned()
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        if self.kept.is_empty() {
            return;
        }
        let text = self.text();
        let _in_call = self.span.enter();
        if self.skipped > 0 {
            tracing::info!(target: "handler", "({} bytes of earlier output are left out)", self.skipped);
        }
        for line in text.lines().map(redact::printable).filter(|line| !line.is_empty()) {
            tracing::info!(target: "handler", "{line}");
        }
    }
}

/// A secret as it is, and as JSON and a language's `repr` would print it.
fn spellings(secret: &str) -> Vec<String> {
    let quoted = Value::from(secret).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let ascii = json.encode_utf16().map(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    });
    let repr = json.replace("\\\"", "\"");
    let mut all = vec![secret.to_owned(), json.to_owned(), ascii.collect(), repr.replace('\'', "\\'"), repr];
    all.sort();
    all.dedup();
    all
}
