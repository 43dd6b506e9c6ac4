//! Sends finished spans to an OpenTelemetry collector, as OTLP over HTTP in JSON.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use stackhand_protocol::trace::{self, Report, Span};
use stackhand_protocol::{Timestamp, UrlPrefix, redact};
use tokio::sync::{mpsc, oneshot};

/// Past this, spans are dropped: a slow collector must not slow requests or fill memory.
const QUEUED_SPANS: usize = 4096;
const BATCH: usize = 512;
const LINGER: Duration = Duration::from_millis(200);
const SEND_LIMIT: Duration = Duration::from_secs(5);

enum Item {
    Span(Value),
    Flush(oneshot::Sender<()>),
}

pub(super) struct Exporter(mpsc::Sender<Item>);

impl Exporter {
    pub(super) fn start(endpoint: &UrlPrefix) -> Result<Self> {
        let client = reqwest::Client::builder().timeout(SEND_LIMIT).no_proxy().build()?;
        let (sender, receiver) = mpsc::channel(QUEUED_SPANS);
        tokio::spawn(export(client, endpoint.join("/v1/traces"), receiver));
        let spans = sender.clone();
        trace::export_to(move |span, report| drop(spans.try_send(Item::Span(to_otlp(span, report)))));
        Ok(Self(sender))
    }

    pub(super) async fn flush(&self) {
        let (flushed, done) = oneshot::channel();
        if self.0.send(Item::Flush(flushed)).await.is_ok() {
            let _ = done.await;
        }
    }
}

async fn export(client: reqwest::Client, url: url::Url, mut items: mpsc::Receiver<Item>) {
    let (mut batch, mut was_failing) = (Vec::new(), false);
    while items.recv_many(&mut batch, BATCH).await > 0 {
        let is_full = batch.len() == BATCH;
        let (mut spans, mut flushes) = (Vec::new(), Vec::new());
        batch.drain(..).for_each(|item| match item {
            Item::Span(span) => spans.push(span),
            Item::Flush(flushed) => flushes.push(flushed),
        });
        if !spans.is_empty() {
            let body = json!({"resourceSpans": [{
                "resource": {"attributes": [attribute("service.name", "stackhand")]},
                "scopeSpans": [{"scope": {"name": "stackhand", "version": env!("CARGO_PKG_VERSION")}, "spans": spans}],
            }]});
            let sent = client
                .post(url.clone())
                .json(&body)
                .send()
                .await
                .and_then(reqwest::Response::error_for_status);
            if let (Err(error), false) = (&sent, was_failing) {
                tracing::warn!(
                    error = redact::error_chain(error),
                    "spans are lost until telemetry.otlp_endpoint takes them"
                );
            }
            was_failing = sent.is_err();
        }
        drop(flushes);
        if !is_full {
            tokio::time::sleep(LINGER).await;
        }
    }
}

fn attribute(key: &str, text: &str) -> Value {
    json!({"key": key, "value": {"stringValue": text}})
}

fn to_otlp(span: &Span, Report { name, subject, time, outcome, is_error }: &Report<'_>) -> Value {
    const UNSET: u8 = 0;
    const ERROR: u8 = 2;
    let nanos = |time: Timestamp| format!("{}000000", time.as_millis());
    json!({
        "name": name,
        "traceId": span.trace_id,
        "spanId": span.id,
        "parentSpanId": span.parent_id,
        "startTimeUnixNano": nanos(time.start),
        "endTimeUnixNano": nanos(time.end),
        "status": {"code": if *is_error { ERROR } else { UNSET }},
        "attributes": [
            attribute("stackhand.request_id", &subject.request_id),
            attribute("stackhand.request_type", subject.request_type.as_str()),
            attribute("stackhand.resource_type", &subject.resource_type),
            attribute("stackhand.stack_id", &subject.stack_id),
            attribute("stackhand.outcome", outcome),
        ],
    })
}
