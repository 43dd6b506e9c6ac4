//! W3C trace context, and the spans that Stackhand adds to a trace.
//!
//! An operation may begin on one replica and end on another, so its span cannot be a live object.
//! Its id follows from the request instead, and whoever finishes it reports it whole.

use std::ops::Range;
use std::sync::OnceLock;

use aws_lc_rs::digest;

use crate::{Subject, Timestamp};

type Exporter = Box<dyn Fn(&Span, &Report<'_>) + Send + Sync>;

static EXPORTER: OnceLock<Exporter> = OnceLock::new();

/// From now on, finished spans go to `exporter`, which must not block.
pub fn export_to(exporter: impl Fn(&Span, &Report<'_>) + Send + Sync + 'static) {
    EXPORTER.get_or_init(|| Box::new(exporter));
}

/// A place in a trace. Ids are in hex.
pub struct Span {
    pub trace_id: String,
    pub id: String,
    /// Empty at the root.
    pub parent_id: String,
    flags: String,
}

/// What happened in a span.
pub struct Report<'a> {
    pub name: &'a str,
    pub subject: &'a Subject,
    pub time: Range<Timestamp>,
    pub outcome: &'a str,
    pub is_error: bool,
}

impl Span {
    /// The span of `step` in this request, below `traceparent` or else at the root of a trace.
    /// `None` without an exporter, since a span that nobody reports would be a gap in the trace.
    pub fn new(traceparent: Option<&str>, subject: &Subject, step: &str) -> Option<Self> {
        EXPORTER.get()?;
        let hash = |step: &str| {
            let text = [&*subject.stack_id, &subject.request_id, step].join("\n");
            hex::encode(digest::digest(&digest::SHA256, text.as_bytes()))
        };
        let parts: Vec<_> = traceparent.unwrap_or_default().split('-').collect();
        let (trace_id, parent_id, flags) = match parts[..] {
            [_, trace_id, parent_id, flags] => (trace_id.to_owned(), parent_id, flags),
            _ => (hash("")[..32].to_owned(), "", "01"),
        };
        Some(Self { trace_id, id: hash(step)[..16].into(), parent_id: parent_id.into(), flags: flags.into() })
    }

    /// For whatever runs below this span.
    pub fn traceparent(&self) -> String {
        format!("00-{}-{}-{}", self.trace_id, self.id, self.flags)
    }

    /// Exports the span, unless the caller chose not to sample its trace.
    pub fn finish(&self, report: &Report<'_>) {
        let is_sampled = u8::from_str_radix(&self.flags, 16).is_ok_and(|flags| flags & 1 == 1);
        if let Some(export) = EXPORTER.get().filter(|_| is_sampled) {
            export(self, report);
        }
    }
}
