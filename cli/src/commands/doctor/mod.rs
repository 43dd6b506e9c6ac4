//! `stackhand doctor`. It only looks: it declares no queue, takes no message, migrates no schema and calls no handler.

mod durability;
mod fleet;
mod handlers;
mod queues;
mod store;
mod time_limits;

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use stackhand_protocol::redact;

use super::Context;

/// For each answer from a server.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Report {
    healthy: bool,
    findings: Vec<Finding>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Finding {
    verdict: Verdict,
    area: Area,
    detail: String,
    /// How to mend it.
    #[serde(skip_serializing_if = "Option::is_none")]
    advice: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Area {
    Store,
    Broker,
    Queue,
    Handler,
    Time,
    Dispatcher,
}

impl Area {
    fn ok(self, detail: impl ToString) -> Finding {
        Finding { verdict: Verdict::Ok, area: self, detail: detail.to_string(), advice: None }
    }

    fn warning(self, detail: impl ToString, advice: impl ToString) -> Finding {
        Finding { verdict: Verdict::Warning, advice: Some(advice.to_string()), ..self.ok(detail) }
    }

    fn fault(self, detail: impl ToString, advice: impl ToString) -> Finding {
        Finding { verdict: Verdict::Fault, ..self.warning(detail, advice) }
    }
}

pub(super) async fn run(context: Context) -> Result<ExitCode> {
    let config = context.config()?;
    let (store, queues, handlers, fleet) = tokio::join!(
        store::check(&config),
        queues::check(&config),
        handlers::check(&config, &context.routes),
        fleet::check(&config, &context),
    );
    let findings: Vec<_> =
        [store, queues, handlers, time_limits::check(&config), fleet].into_iter().flatten().collect();
    let report =
        Report { healthy: findings.iter().all(|finding| finding.verdict != Verdict::Fault), findings };
    context.show(&report, describe)?;
    Ok(if report.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn describe(report: &Report) -> String {
    let has_colour = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let mut text = String::new();
    for Finding { verdict, area, detail, advice } in &report.findings {
        let (word, colour) = match verdict {
            Verdict::Ok => ("ok     ", 32),
            Verdict::Warning => ("warning", 33),
            Verdict::Fault => ("FAULT  ", 31),
        };
        let word = if has_colour { format!("\x1b[{colour}m{word}\x1b[0m") } else { word.to_owned() };
        let area = format!("{area:?}").to_lowercase();
        text += &format!("{word}  {area:10}  {}\n", redact::printable(detail));
        if let Some(advice) = advice {
            text += &format!("{:21}-> {}\n", "", redact::printable(advice));
        }
    }
    let count = |verdict, noun| match report.findings.iter().filter(|found| found.verdict == verdict).count()
    {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    };
    format!("{text}\n{}, {}.", count(Verdict::Fault, "fault"), count(Verdict::Warning, "warning"))
}
