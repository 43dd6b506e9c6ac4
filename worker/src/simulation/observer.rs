//! Sees what handlers do and what the engine gets, and holds that against the promises.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use stackhand_protocol::{Clock, RequestType, Subject, Timestamp};

pub(super) struct Observer {
    /// The database's, and the engine's.
    clock: Clock,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: BTreeMap<String, Request>,
    /// By logical id, the resource's latest call, and when the latest Update or Delete that has run was sent.
    resources: BTreeMap<String, (u64, Option<Timestamp>)>,
    calls: u64,
    seen: BTreeSet<&'static str>,
    breach: Option<String>,
}

struct Request {
    subject: Subject,
    sent_at: Timestamp,
    deadline: Timestamp,
    /// Calls that have begun and not returned.
    cut_short: u32,
    /// The first that was posted.
    reply: Option<Bytes>,
    answered_at: Option<Timestamp>,
}

impl Observer {
    pub(super) fn new(clock: Clock) -> Self {
        Self { clock, state: Mutex::default() }
    }

    pub(super) fn now(&self) -> Timestamp {
        self.clock.now().wall.into()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn saw(&self, path: &'static str) {
        self.state().seen.insert(path);
    }

    pub(super) fn check(&self, holds: bool, subject: &Subject, otherwise: &str) {
        self.state().check(holds, &subject.request_id, otherwise);
    }

    pub(super) fn sent(&self, subject: Subject, deadline: Timestamp) {
        let (id, sent_at) = (subject.request_id.clone(), self.now());
        self.state()
            .requests
            .insert(id, Request { subject, sent_at, deadline, cut_short: 0, reply: None, answered_at: None });
    }

    /// Returns the call's number.
    pub(super) fn call_began(&self, id: &str) -> u64 {
        let state = &mut *self.state();
        let request = state.requests.get_mut(id).unwrap();
        (state.calls, request.cut_short) = (state.calls + 1, request.cut_short + 1);
        let (latest_call, latest_change) =
            state.resources.entry(request.subject.logical_id.clone()).or_default();
        let (kind, sent_at, is_open) =
            (request.subject.request_type, Some(request.sent_at), request.reply.is_none());
        let is_in_order = kind != RequestType::Update || sent_at >= *latest_change;
        *latest_call = state.calls;
        if kind != RequestType::Create {
            *latest_change = sent_at.max(*latest_change);
        }
        state.check(is_open, id, "runs after its outcome");
        state.check(is_in_order, id, "runs after a later request");
        state.calls
    }

    pub(super) fn call_stepped(&self, id: &str, call: u64) {
        let mut state = self.state();
        let is_latest = state.resources[&state.requests[id].subject.logical_id].0 == call;
        state.check(is_latest, id, "runs on beside a later call of its resource");
    }

    pub(super) fn call_returned(&self, id: &str) {
        self.state().requests.get_mut(id).unwrap().cut_short -= 1;
    }

    pub(super) fn posted(&self, id: &str, body: Bytes, is_taken: bool) {
        let mut state = self.state();
        if String::from_utf8_lossy(&body).contains("The deadline of") {
            state.seen.insert("a request ran out of time");
        }
        let request = state.requests.get_mut(id).unwrap();
        let is_same = *request.reply.get_or_insert(body.clone()) == body;
        request.answered_at = request.answered_at.or(is_taken.then(|| self.now()));
        state.check(is_same, id, "has two outcomes");
    }

    /// Returns the first breach of a promise, or else the paths that were reached.
    pub(super) fn verdict(&self, may_cut_calls_short: bool) -> Result<BTreeSet<&'static str>, String> {
        let mut state = self.state();
        let cut_short: usize = state.requests.values().map(|request| request.cut_short as usize).sum();
        if cut_short * 10 < state.calls as usize {
            state.seen.insert("nine calls in ten ran to their end");
        }
        for (id, request) in std::mem::take(&mut state.requests) {
            state.check(request.answered_at.is_some(), &id, "was never answered");
            state.check(request.answered_at < Some(request.deadline), &id, "was answered late");
            state.check(may_cut_calls_short || request.cut_short == 0, &id, "lost the work of a call");
        }
        state.breach.take().map_or_else(|| Ok(state.seen.clone()), Err)
    }
}

impl State {
    fn check(&mut self, holds: bool, id: &str, otherwise: &str) {
        if !holds {
            self.breach.get_or_insert_with(|| format!("{id} {otherwise}"));
        }
    }
}
