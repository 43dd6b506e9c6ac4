//! Judges a run from outside: by the handler's journal, and by what callers and reply URLs were told.

mod doctored;
mod resource;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use serde_json::Value;
use stackhand_protocol::RequestType;

use super::journal::{self, Call, Halt, Line};
use super::workload::{Order, REFUSAL, Script};

const OUTCOME: [&str; 4] = ["Status", "Reason", "PhysicalResourceId", "Data"];

/// A request that was accepted, and all that its sender heard of it.
#[derive(Debug, Clone)]
pub(super) struct Exchange {
    pub(super) order: Order,
    pub(super) is_direct: bool,
    pub(super) physical_id: Option<String>,
    /// Whatever time of sending the fleet knows it by lies in here.
    pub(super) sent: RangeInclusive<SystemTime>,
    /// Of its last copy.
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
    Late,
    TwoOutcomes,
    WrongResult,
    TwoLiveAttempts,
    RunAfterAnswer,
    OutOfOrder,
    StaleUpdate,
    RefusedWithoutCause,
}

const BREACHES: [(Breach, &str); 10] = [
    (Breach::Lost, "lost"),
    (Breach::Unanswered, "unanswered"),
    (Breach::Late, "answered late"),
    (Breach::TwoOutcomes, "with two outcomes"),
    (Breach::WrongResult, "wrong results"),
    (Breach::TwoLiveAttempts, "resources in two live attempts"),
    (Breach::RunAfterAnswer, "run after their answer"),
    (Breach::OutOfOrder, "Deletes out of order"),
    (Breach::StaleUpdate, "Updates out of order"),
    (Breach::RefusedWithoutCause, "Updates refused without cause"),
];

#[derive(Default)]
pub(super) struct Report {
    /// Each with the request or resource, and the evidence.
    breaches: Vec<(Breach, String)>,
    requests: usize,
    direct: usize,
    successes: usize,
    /// Updates that were rightly refused, because a later request had started.
    overtaken: usize,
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

pub(super) fn audit(exchanges: &[Exchange], journal: &[Line], halts: &[Halt]) -> Report {
    let calls = journal::calls(journal);
    let mut resources: HashMap<&str, Vec<Case<'_>>> = HashMap::new();
    for exchange in exchanges {
        let calls = calls.get(exchange.order.id.as_str()).map_or(&[][..], Vec::as_slice);
        resources.entry(&exchange.order.resource).or_default().push(Case { exchange, calls });
    }
    let mut report = Report::default();
    for (resource, cases) in resources {
        for case in &cases {
            report.count(*case);
            report.note(case.breaches(), &case.exchange.order.id, &case);
            let was_overtaken = case.refused_as_overtaken().map(|at| case.was_overtaken(at, &cases));
            report.overtaken += usize::from(was_overtaken == Some(true));
            let found = [
                (Breach::StaleUpdate, case.is_stale_update(&cases)),
                (Breach::RefusedWithoutCause, was_overtaken == Some(false)),
            ];
            report.note(found, &case.exchange.order.id, &cases);
        }
        let found = [
            (Breach::TwoLiveAttempts, resource::overlap(&cases, halts)),
            (Breach::OutOfOrder, resource::delete_is_out_of_order(&cases)),
        ];
        report.note(found, resource, &cases);
    }
    report
}

impl Answer {
    /// Keeps only the fields that the audit reads. An operation's timeline is many times their size.
    pub(super) fn new(at: SystemTime, mut body: Value) -> Self {
        let names = OUTCOME.into_iter().chain(["RequestId", "LogicalResourceId"]);
        Self { at, body: names.filter_map(|name| Some((name, body.get_mut(name)?.take()))).collect() }
    }
}

impl Exchange {
    pub(super) fn first_answer(&self) -> Option<&Answer> {
        self.answers.iter().flatten().min_by_key(|answer| answer.at)
    }
}

impl Case<'_> {
    fn breaches(self) -> [(Breach, bool); 6] {
        let Exchange { answers, deadline, .. } = self.exchange;
        let (first, all) = (self.exchange.first_answer(), || answers.iter().flatten());
        let is_outcome =
            |answer: &Answer| matches!(answer.body["Status"].as_str(), Some("SUCCESS" | "FAILED"));
        let in_time = |answer: &Answer| is_outcome(answer) && answer.at <= *deadline;
        let differs = |a: &Answer, b: &Answer| OUTCOME.iter().any(|name| a.body[name] != b.body[name]);
        let is_forgotten = !all().all(is_outcome);
        let is_late = |at_one_place: &Vec<Answer>| {
            at_one_place.iter().any(is_outcome) && !at_one_place.iter().any(in_time)
        };
        [
            (Breach::Lost, is_forgotten || (self.calls.is_empty() && !all().any(in_time))),
            (Breach::Unanswered, !answers.iter().all(|at_one_place| at_one_place.iter().any(is_outcome))),
            (Breach::Late, answers.iter().any(is_late)),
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
            // The Delete of what was never built. `delete_is_out_of_order` sees to it that this is so.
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
        self.breaches.is_empty() && self.requests > 0 && self.successes * 100 >= self.due_to_run() * 99
    }

    fn due_to_run(&self) -> usize {
        self.requests - self.overtaken
    }

    fn evidence(&self, breach: Breach) -> impl Iterator<Item = &str> {
        self.breaches.iter().filter(move |(found, _)| *found == breach).map(|(_, text)| text.as_str())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:>7} operations through the API", self.requests - self.direct)?;
        writeln!(f, "{:>7} requests straight to the queue", self.direct)?;
        writeln!(f, "{:>7} Updates rightly refused, since a later request had started", self.overtaken)?;
        let share = 100.0 * self.successes as f64 / self.due_to_run() as f64;
        writeln!(f, "{:>7} SUCCESS ({share:.2}% of the rest; 99% is required)", self.successes)?;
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
