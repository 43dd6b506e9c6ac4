//! Judges a run from outside: by the handler's journal, and by what callers and reply URLs were told.

mod doctored;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::time::SystemTime;

use serde_json::Value;
use stackhand_protocol::RequestType;

use super::journal::{self, Call, Halt};
use super::workload::{Order, REFUSAL, Script};

const OUTCOME: [&str; 4] = ["Status", "Reason", "PhysicalResourceId", "Data"];

/// A request that was accepted, and all that its sender heard of it.
#[derive(Debug, Clone)]
pub(super) struct Exchange {
    pub(super) order: Order,
    pub(super) is_direct: bool,
    pub(super) physical_id: Option<String>,
    pub(super) accepted_at: SystemTime,
    pub(super) deadline: SystemTime,
    /// For each place that is owed an answer: the API, or each response URL.
    pub(super) answers: Vec<Vec<Answer>>,
}

#[derive(Debug, Clone)]
pub(super) struct Answer {
    pub(super) at: SystemTime,
    pub(super) body: Value,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Breach {
    Lost,
    Unanswered,
    TwoOutcomes,
    WrongResult,
    TwoLiveAttempts,
    RunAfterAnswer,
    OutOfOrder,
}

const BREACHES: [(Breach, &str); 7] = [
    (Breach::Lost, "lost"),
    (Breach::Unanswered, "unanswered"),
    (Breach::TwoOutcomes, "with two outcomes"),
    (Breach::WrongResult, "wrong results"),
    (Breach::TwoLiveAttempts, "resources in two live attempts"),
    (Breach::RunAfterAnswer, "run after their answer"),
    (Breach::OutOfOrder, "Deletes out of order"),
];

#[derive(Default)]
pub(super) struct Report {
    /// Each with the request or resource, and the evidence.
    breaches: Vec<(Breach, String)>,
    requests: usize,
    direct: usize,
    successes: usize,
    /// How many failed, by the reason's first words.
    failures: BTreeMap<String, usize>,
    calls: usize,
    /// Calls that did not reach their end.
    pub(super) cut_short: usize,
    /// Calls beyond those that the requests asked for.
    re_executions: usize,
    repeated_replies: usize,
}

/// An exchange with its calls.
#[derive(Debug, Clone, Copy)]
struct Case<'a> {
    exchange: &'a Exchange,
    calls: &'a [Call],
}

pub(super) fn audit(exchanges: &[Exchange], journal: &str, halts: &[Halt]) -> Report {
    let calls = journal::read(journal);
    let mut report = Report::default();
    let mut resources: HashMap<&str, Vec<Case<'_>>> = HashMap::new();
    for exchange in exchanges {
        let case = Case { exchange, calls: calls.get(&exchange.order.id).map_or(&[], Vec::as_slice) };
        report.count(case);
        report.note(case.breaches(), &exchange.order.id, &case);
        resources.entry(&exchange.order.resource).or_default().push(case);
    }
    for (resource, cases) in resources {
        let found = [
            (Breach::TwoLiveAttempts, overlap(&cases, halts)),
            (Breach::OutOfOrder, is_out_of_order(&cases)),
        ];
        report.note(found, resource, &cases);
    }
    report
}

impl Exchange {
    pub(super) fn first_answer(&self) -> Option<&Answer> {
        self.answers.iter().flatten().min_by_key(|answer| answer.at)
    }
}

impl Case<'_> {
    fn breaches(self) -> [(Breach, bool); 5] {
        let Exchange { answers, deadline, .. } = self.exchange;
        let (first, all) = (self.exchange.first_answer(), || answers.iter().flatten());
        let is_outcome =
            |answer: &Answer| matches!(answer.body["Status"].as_str(), Some("SUCCESS" | "FAILED"));
        let in_time = |answer: &Answer| is_outcome(answer) && answer.at <= *deadline;
        let differs = |a: &Answer, b: &Answer| OUTCOME.iter().any(|name| a.body[name] != b.body[name]);
        let is_forgotten = !all().all(is_outcome);
        [
            (Breach::Lost, is_forgotten || (self.calls.is_empty() && !all().any(in_time))),
            (Breach::Unanswered, !answers.iter().all(|at_one_place| at_one_place.iter().any(in_time))),
            (Breach::TwoOutcomes, first.is_some_and(|first| all().any(|other| differs(first, other)))),
            (Breach::WrongResult, all().any(|answer| is_outcome(answer) && !self.is_right(&answer.body))),
            (
                Breach::RunAfterAnswer,
                first.is_some_and(|first| self.calls.iter().any(|c| c.start > first.at)),
            ),
        ]
    }

    fn is_right(self, body: &Value) -> bool {
        let Exchange { order, physical_id, .. } = self.exchange;
        let id = body["PhysicalResourceId"].as_str().unwrap_or_default();
        let is_ours = body["RequestId"] == order.id && body["LogicalResourceId"] == order.resource;
        if !is_ours || id.is_empty() || physical_id.as_ref().is_some_and(|sent| sent != id) {
            return false;
        }
        if body["Status"] == "FAILED" {
            return order.script == Script::Fail || body["Reason"] != REFUSAL;
        }
        let data = &body["Data"];
        let ended_on = |pid: &Value| self.calls.iter().any(|call| call.end.is_some() && *pid == call.pid);
        match order.script {
            // The Delete of what was never built. `is_out_of_order` sees to it that this is so.
            _ if order.kind == RequestType::Delete && self.calls.is_empty() => data["Sum"].is_null(),
            _ if data["Sum"] != order.sum() => false,
            Script::Fail => false,
            Script::RetryOnce => self.calls.iter().any(|call| call.end.is_some()),
            Script::Succeed | Script::Poll(_) => {
                data["Polled"] == order.calls() - 1 && ended_on(&data["Pid"])
            }
        }
    }

    fn success(&self) -> Option<&Value> {
        self.exchange.first_answer().map(|answer| &answer.body).filter(|body| body["Status"] == "SUCCESS")
    }
}

fn overlap(cases: &[Case<'_>], halts: &[Halt]) -> bool {
    let mut spans = Vec::new();
    for Case { exchange, calls } in cases {
        spans.extend(calls.iter().map(|call| (call.start, call.live_until(exchange.order.sleep, halts))));
    }
    spans.sort();
    spans.windows(2).any(|pair| pair[1].0 < pair[0].1)
}

/// A Create runs before its Delete or not at all, and what it built is what the Delete gets.
fn is_out_of_order(cases: &[Case<'_>]) -> bool {
    let of_kind = |kind| cases.iter().find(|case| case.exchange.order.kind == kind);
    let (Some(create), Some(delete)) = (of_kind(RequestType::Create), of_kind(RequestType::Delete)) else {
        return false;
    };
    if create.calls.iter().any(|create| delete.calls.iter().any(|delete| delete.start < create.start)) {
        return true;
    }
    let Some(real_id) = create.success().map(|body| &body["PhysicalResourceId"]) else { return false };
    let could_not_know = create.calls.iter().any(|call| call.end > Some(delete.exchange.accepted_at));
    let due_id = if could_not_know { real_id.as_str() } else { delete.exchange.physical_id.as_deref() };
    let is_wrong = |call: &Call| ![due_id, real_id.as_str()].contains(&call.physical_id.as_deref());
    delete.calls.iter().any(is_wrong) || (delete.calls.is_empty() && delete.success().is_some())
}

impl Report {
    fn note(
        &mut self,
        found: impl IntoIterator<Item = (Breach, bool)>,
        name: &str,
        evidence: &dyn fmt::Debug,
    ) {
        let breaches = found.into_iter().filter(|(_, is_breached)| *is_breached);
        self.breaches.extend(breaches.map(|(breach, _)| (breach, format!("{name}: {evidence:?}"))));
    }

    fn count(&mut self, case @ Case { exchange, calls }: Case<'_>) {
        self.requests += 1;
        self.direct += usize::from(exchange.is_direct);
        self.successes += usize::from(case.success().is_some());
        if let Some(reason) = exchange.first_answer().and_then(|answer| answer.body["Reason"].as_str()) {
            *self.failures.entry(reason.chars().take(80).collect()).or_default() += 1;
        }
        self.calls += calls.len();
        self.cut_short += calls.iter().filter(|call| call.end.is_none()).count();
        self.re_executions += calls.len().saturating_sub(exchange.order.calls());
        if exchange.is_direct {
            self.repeated_replies +=
                exchange.answers.iter().map(|at_url| at_url.len().max(1) - 1).sum::<usize>();
        }
    }

    /// A fleet that fails everything breaks no promise, and proves nothing.
    pub(super) fn passes(&self) -> bool {
        self.breaches.is_empty() && self.requests > 0 && self.successes * 100 >= self.requests * 99
    }

    fn evidence(&self, breach: Breach) -> impl Iterator<Item = &str> {
        self.breaches.iter().filter(move |(found, _)| *found == breach).map(|(_, text)| text.as_str())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>7} operations through the API", self.requests - self.direct)?;
        writeln!(f, "{:>7} requests straight to the queue", self.direct)?;
        let share = 100.0 * self.successes as f64 / self.requests as f64;
        writeln!(f, "{:>7} SUCCESS ({share:.2}%; 99% is required)", self.successes)?;
        for (reason, count) in &self.failures {
            writeln!(f, "{count:>7} FAILED: {reason}")?;
        }
        writeln!(f, "{:>7} handler calls, {} of them cut short", self.calls, self.cut_short)?;
        writeln!(f, "{:>7} re-executions", self.re_executions)?;
        writeln!(f, "{:>7} replies repeated at the reply server", self.repeated_replies)?;
        for (breach, name) in BREACHES {
            writeln!(f, "{:>7} {name}", self.evidence(breach).count())?;
            self.evidence(breach).take(2).try_for_each(|evidence| writeln!(f, "          {evidence}"))?;
        }
        Ok(())
    }
}
