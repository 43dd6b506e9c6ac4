//! The rules that look at all requests of one resource.

use std::time::{Duration, SystemTime};

use stackhand_protocol::RequestType;

use super::Case;
use crate::chaos::journal::{Call, Halt};

/// How the reason begins when a request is refused because a later one has started.
const OVERTAKEN: &str = "Not run: a later ";
/// Times of sending are compared in milliseconds.
const RESOLUTION: Duration = Duration::from_millis(1);

pub(super) fn overlap(cases: &[Case<'_>], halts: &[Halt]) -> bool {
    let mut spans = Vec::new();
    for Case { exchange, calls } in cases {
        spans.extend(calls.iter().map(|call| (call.start, call.live_until(exchange.order.sleep, halts))));
    }
    spans.sort();
    spans.windows(2).any(|pair| pair[1].0 < pair[0].1)
}

/// A Create runs before its Delete or not at all, and what it built is what the Delete gets.
pub(super) fn delete_is_out_of_order(cases: &[Case<'_>]) -> bool {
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

impl Case<'_> {
    /// An Update that ran after the start of a request that was certainly sent later.
    pub(super) fn is_stale_update(self, cases: &[Case<'_>]) -> bool {
        let starts_of_later =
            cases.iter().filter(|other| self.was_sent_before(other)).filter_map(Case::start);
        self.exchange.order.kind == RequestType::Update
            && starts_of_later.min().is_some_and(|later| self.calls.iter().any(|call| call.start > later))
    }

    /// When an Update was answered that a later request had overtaken it.
    pub(super) fn refused_as_overtaken(self) -> Option<SystemTime> {
        let answer = self.exchange.first_answer()?;
        let says_so =
            answer.body["Status"] == "FAILED" && answer.body["Reason"].as_str()?.starts_with(OVERTAKEN);
        (says_so && self.exchange.order.kind == RequestType::Update).then_some(answer.at)
    }

    /// It never ran, and by `at` an Update or a Delete that may have been sent later had started.
    ///
    /// A request starts with its claim, a moment before the journal shows it. So the next call after `at`
    /// counts too, if its request had been sent by then.
    pub(super) fn was_overtaken(self, at: SystemTime, cases: &[Case<'_>]) -> bool {
        let starts = cases.iter().flat_map(|case| case.calls).map(|call| call.start);
        let by = starts.filter(|start| *start > at).min().unwrap_or(at);
        let overtook = |other: &Case<'_>| {
            other.exchange.order.kind != RequestType::Create
                && !other.was_sent_before(&self)
                && *other.exchange.sent.start() < at
                && other.start().is_some_and(|start| start <= by)
        };
        self.calls.is_empty() && cases.iter().any(overtook)
    }

    fn was_sent_before(&self, other: &Case<'_>) -> bool {
        *self.exchange.sent.end() + RESOLUTION <= *other.exchange.sent.start()
    }

    fn start(&self) -> Option<SystemTime> {
        self.calls.iter().map(|call| call.start).min()
    }
}
