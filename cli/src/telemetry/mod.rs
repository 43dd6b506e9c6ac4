//! Logs on standard error, and spans for a collector.

pub(crate) mod ledger_gauge;
mod otlp;

use std::io::IsTerminal;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use stackhand_protocol::UrlPrefix;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Config;

static EXPORTER: OnceLock<otlp::Exporter> = OnceLock::new();

/// The `[telemetry]` section.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    otlp_endpoint: Option<UrlPrefix>,
}

/// The `[log]` section.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LogSettings {
    format: Format,
    level: Option<Level>,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Error,
    Warn,
    Info,
    Debug,
}

/// `usual` is the level unless one is configured.
pub(crate) fn start(config: &Config, usual: Level) -> Result<()> {
    let level = match config.log.level.unwrap_or(usual) {
        Level::Error => LevelFilter::ERROR,
        Level::Warn => LevelFilter::WARN,
        Level::Info => LevelFilter::INFO,
        Level::Debug => LevelFilter::DEBUG,
    };
    // Libraries log whole URLs and messages, signatures included. Their errors reach our own lines.
    let mut targets = Targets::new().with_default(level);
    for library in
        ["amq", "async_rs", "aws", "axum", "h2", "hyper", "lapin", "reqwest", "rustls", "sqlx", "tcp_stream"]
    {
        targets = targets.with_target(library, LevelFilter::OFF);
    }
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match config.log.format {
        Format::Text => {
            layer.with_ansi(std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none()).boxed()
        }
        Format::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // The filter is global: on a layer, a library's `enabled!` makes it lose the next line or span.
    // This fails only if the host program has set up logging already, and that then stands.
    let _ = tracing_subscriber::registry().with(layer).with(targets).try_init();
    if let Some(endpoint) = &config.telemetry.otlp_endpoint {
        let _ = EXPORTER.set(otlp::Exporter::start(endpoint)?);
    }
    Ok(())
}

/// Sends the last spans, before the process ends.
pub(crate) async fn flush() {
    if let Some(exporter) = EXPORTER.get() {
        let _ = tokio::time::timeout(Duration::from_secs(1), exporter.flush()).await;
    }
}
