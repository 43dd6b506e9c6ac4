//! What a handler prints during one call.
//!
//! It is logged when the call ends, because only the result says which values are secret.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use serde_json::Value;
use stackhand_protocol::redact::{self, MASK};
use tracing::Span;

use crate::Call;
use crate::Control;
use crate::lock;

const KEPT_BYTES: usize = 64 << 10;
const REASON_BYTES: usize = 1000;
/// Each spelling costs a pass over the text. With more, nothing is shown.
const MAX_SECRETS: usize = 1024;

/// A call's output, which is logged when this is dropped: also when the call is cut short.
pub(crate) struct Transcript {
    sink: Sink,
    /// The call's own, or one that nobody reads.
    pub(crate) control: Control,
}

impl Transcript {
    /// Logs in the current span, which during a call carries the RequestId.
    pub(crate) fn new() -> Self {
        Self { sink: Sink::new(Span::current()), control: Control::default() }
    }

    /// Also leaves the end of the output with `call`, for operators.
    pub(crate) fn of(call: &Call) -> Self {
        let (sink, control) = (Sink::new(Span::current()), call.0.control.clone());
        let source = sink.clone();
        control.follow_output(move || lock(&source.0).text());
        Self { sink, control }
    }
}

impl Deref for Transcript {
    type Target = Sink;

    fn deref(&self) -> &Sink {
        &self.sink
    }
}

impl Drop for Transcript {
    fn drop(&mut self) {
        let text = self.sink.end().unwrap_or_default();
        self.control.follow_output(move || text.clone());
    }
}

/// Where output goes. It keeps only the end.
#[derive(Clone)]
pub(crate) struct Sink(Arc<Mutex<Output>>);

struct Output {
    kept: VecDeque<u8>,
    skipped: usize,
    secrets: Vec<String>,
    /// Output that is this call's or a neighbour's. It waits for the secrets of them all.
    shared: Vec<Sink>,
    has_ended: bool,
    span: Span,
}

impl Sink {
    pub(crate) fn new(span: Span) -> Self {
        let (kept, secrets, shared) = Default::default();
        Self(Arc::new(Mutex::new(Output { kept, skipped: 0, secrets, shared, has_ended: false, span })))
    }

    /// For the output of a process whose open calls are `owners`.
    pub(crate) fn shared_by<'a>(owners: impl Iterator<Item = &'a Self>) -> Self {
        let sink = Self::new(Span::none());
        owners.for_each(|owner| lock(&owner.0).shared.push(sink.clone()));
        sink
    }

    pub(crate) fn push(&self, bytes: &[u8]) {
        let mut output = lock(&self.0);
        output.kept.extend(bytes);
        let excess = output.kept.len().saturating_sub(KEPT_BYTES);
        output.kept.drain(..excess);
        output.skipped += excess;
        if output.has_ended && bytes.ends_with(b"\n") {
            output.log();
        }
    }

    /// Logs what has come, and from now on each line as it comes. Returns what it logged.
    fn end(&self) -> Option<String> {
        let mut output = lock(&self.0);
        output.has_ended = true;
        output.shared.clear();
        output.log()
    }

    /// Masks every string and number in `value`.
    pub(crate) fn hide(&self, value: &Value) {
        let mut output = lock(&self.0);
        output.hide(value);
        output.shared.iter().for_each(|shared| shared.hide(value));
    }

    pub(crate) fn mask(&self, text: &str) -> String {
        lock(&self.0).mask(text)
    }

    /// `what` happened, followed by the last words of the output, which usually say why.
    /// Only for a process that died: the output may hold secrets that nothing has marked.
    pub(crate) fn explain(&self, what: &str) -> String {
        let text = lock(&self.0).text();
        let start = text.ceil_char_boundary(text.len().saturating_sub(REASON_BYTES));
        match text[start..].trim() {
            "" => what.to_owned(),
            end => format!("{what}: {}{end}", if start > 0 { "…" } else { "" }),
        }
    }
}

impl Output {
    fn hide(&mut self, value: &Value) {
        match value {
            _ if self.secrets.len() > MAX_SECRETS => {}
            Value::String(text) if !text.trim().is_empty() => self.secrets.extend(spellings(text)),
            Value::Number(number) => self.secrets.push(number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.hide(item)),
            Value::Object(values) => values.values().for_each(|value| self.hide(value)),
            _ => {}
        }
    }

    fn mask(&self, text: &str) -> String {
        if self.secrets.len() > MAX_SECRETS {
            return MASK.to_owned();
        }
        let mut secrets: Vec<_> = self.secrets.iter().collect();
        // A secret may hold a shorter one.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let marked = secrets.iter().fold(text.replace('\0', ""), |text, secret| text.replace(*secret, "\0"));
        marked.replace('\0', MASK)
    }

    fn text(&mut self) -> String {
        let text = String::from_utf8_lossy(self.kept.make_contiguous()).into_owned();
        let text = self.mask(&text);
        // The cut may have gone through a secret, whose rest no longer matches.
        let unsure = self.secrets.iter().map(String::len).max().filter(|_| self.skipped > 0).unwrap_or(0);
        text[text.ceil_char_boundary(unsure)..].to_owned()
    }

    fn log(&mut self) -> Option<String> {
        if self.kept.is_empty() {
            return None;
        }
        let text = self.text();
        self.kept.clear();
        let skipped = std::mem::take(&mut self.skipped);
        if skipped > 0 {
            tracing::info!(parent: &self.span, "({skipped} bytes of earlier output are left out)");
        }
        for line in text.lines().map(redact::printable).filter(|line| !line.is_empty()) {
            tracing::info!(parent: &self.span, "{line}");
        }
        Some(text)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        self.log();
    }
}

/// A secret as it is, and as JSON and a language's `repr` would print it.
pub(crate) fn spellings(secret: &str) -> Vec<String> {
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
