//! The life of a request in the ledger: a pure function of its state, an event and the time.

use std::time::Duration;

use stackhand_protocol::{Backoff, Deadline, Object, Outcome, Reply, ResponseUrl, Status, Timestamp, gate};

use super::entry::{Entry, Lease, Phase, SendResult, Target, Wait};
use super::event::{Arrival, Claim, Decision, Dispatch, Event, Grant, Room};
use super::key::Key;
use super::resource::{MAX_LINE, Resource, Ruling};
use crate::StepKind;

/// One loss is a crash of any cause. After two, the request may be that cause.
const LOSSES_BEFORE_ISOLATION: u32 = 2;
const ISOLATION_RECHECK: Duration = Duration::from_secs(1);
const MAX_TARGETS: usize = 16;

pub(super) struct Applied {
    pub(super) decision: Decision,
    /// Whether the entry and its resource must be written.
    pub(super) changed: bool,
    /// Whether the entry is new, so that the request's body must be written too.
    pub(super) admitted: bool,
    /// The request whose turn has come.
    pub(super) wake: Option<Key>,
}

pub(super) fn apply(
    key: Key,
    resource: &mut Resource,
    stored: &mut Option<Entry>,
    event: &Event,
    now: Timestamp,
) -> Applied {
    let fresh = fresh_entry(stored.as_ref(), event, now);
    let admitted = fresh.is_some();
    if admitted {
        *stored = fresh;
    }
    let Some(entry) = stored else {
        return Applied { decision: Decision::Unknown, changed: false, admitted, wake: None };
    };
    resource.note_deadline(entry.deadline.at);
    let was_free = (resource.first_in_line(), resource.overruled.is_none());
    let mut machine =
        Machine { request: key.request, resource, entry, now, admitted, changed: admitted, recorded: false };
    let decision = machine.on(event);
    let changed = machine.changed;
    let is_free = (resource.first_in_line(), resource.overruled.is_none());
    let next = is_free.0.filter(|next| is_free != was_free && *next != key.request);
    Applied { decision, changed, admitted, wake: next.map(|request| Key { request, ..key }) }
}

fn fresh_entry(stored: Option<&Entry>, event: &Event, now: Timestamp) -> Option<Entry> {
    match (event, stored) {
        (Event::Admit(_, arrival), _) => {
            let sent_at = arrival.sent_at.map_or(now, |sent_at| sent_at.min(now));
            let deadline = Deadline::resolve(arrival.hints, arrival.subject.dialect, sent_at);
            // A retried deployment may reuse the id of a request that failed, and must get its try.
            let is_retried = |old: &Entry| {
                let failed = old.reply.as_ref().is_some_and(|reply| reply.status() == Status::Failed);
                failed && old.deadline.at <= now && now < deadline.answer_by()
            };
            stored.is_none_or(is_retried).then(|| Entry {
                traceparent: arrival.traceparent.clone(),
                ..Entry::new(arrival.subject.clone(), arrival.queue.clone(), deadline, now)
            })
        }
        (Event::Fail { unseen: Some(unseen), .. }, None) => {
            Some(Entry::new(unseen.0.clone(), String::new(), unseen.1, now))
        }
        _ => None,
    }
}

struct Machine<'a> {
    request: u64,
    resource: &'a mut Resource,
    entry: &'a mut Entry,
    now: Timestamp,
    admitted: bool,
    changed: bool,
    recorded: bool,
}

impl Machine<'_> {
    fn on(&mut self, event: &Event) -> Decision {
        if let Event::Renew(claim)
        | Event::Finish(claim, _)
        | Event::RanOutOfTime(claim)
        | Event::HandBack(claim, _) = event
            && self.is_running(claim)
            && claim.output.is_some()
        {
            self.entry.output.clone_from(&claim.output);
        }
        match event {
            Event::Admit(claim, arrival) if self.admitted => self.admit(claim, arrival),
            Event::Admit(claim, arrival) => self.admit_duplicate(claim, arrival),
            Event::Resume(claim) => self.advance(claim),
            Event::Renew(claim) => self.renew(claim),
            Event::Finish(claim, outcome) if self.is_running(claim) => self.finish(claim, outcome),
            Event::RanOutOfTime(claim) if self.is_running(claim) => {
                self.fail_at_deadline(claim, "the handler was running")
            }
            Event::HandBack(claim, why) if self.is_running(claim) => {
                self.note(StepKind::HandedBack, Some(claim), why);
                self.wait(Wait::Slot, self.now)
            }
            Event::Finish(claim, _) | Event::RanOutOfTime(claim) | Event::HandBack(claim, _) => {
                self.on_stale_stop(claim)
            }
            Event::Sent(claim, results) => self.on_sent(claim, results),
            Event::Wake => match self.entry.phase {
                Phase::Waiting { cause: Wait::Turn, .. } => self.wait(Wait::Turn, self.now),
                _ => Decision::Overruled,
            },
            Event::Fail { by, reason, .. } => self.on_operator_fail(by, reason),
            Event::Resend { by } => self.on_resend(by),
        }
    }

    fn admit(&mut self, claim: &Claim, arrival: &Arrival) -> Decision {
        self.note(StepKind::Received, Some(claim), &arrival.queue);
        self.add_target(&arrival.url);
        if let Some(refusal) = &arrival.refusal {
            return self.fail(claim, refusal);
        }
        if self.now >= self.entry.deadline.answer_by() {
            return self.fail_at_deadline(claim, "the request waited in its queue, so it was not run");
        }
        if arrival.lost_before == 0 {
            return self.start(claim);
        }
        (self.entry.attempt, self.entry.failures) = (arrival.lost_before, arrival.lost_before);
        self.entry.lost = arrival.lost_before;
        if self.entry.failures >= claim.max_attempts {
            return self.fail_as_poison(claim);
        }
        // The broker counts a crash against every message that the worker held. Turning their
        // order round each time lets each of the others run before the one that kills.
        let rank = (self.request % 1000).abs_diff(u64::from(arrival.lost_before % 2) * 1000);
        self.wait(Wait::Retry, self.now + Duration::from_millis(2 * rank))
    }

    fn admit_duplicate(&mut self, claim: &Claim, arrival: &Arrival) -> Decision {
        self.note(StepKind::Duplicate, Some(claim), &arrival.queue);
        let is_redelivery = self.add_target(&arrival.url);
        if self.entry.queue.is_empty() {
            self.entry.queue.clone_from(&arrival.queue);
        }
        match self.entry.phase {
            // The broker has given up on the sender, and the same reply twice does no harm.
            Phase::Replying(_) if is_redelivery => self.send(claim),
            Phase::Unsent { .. } | Phase::Finished => self.send(claim),
            _ => self.advance(claim),
        }
    }

    /// Moves the request on as far as it can go now.
    fn advance(&mut self, claim: &Claim) -> Decision {
        let deadline = self.entry.deadline;
        match self.entry.phase.clone() {
            Phase::Waiting { cause, .. } if self.now >= deadline.answer_by() => {
                self.fail_at_deadline(claim, cause.describe())
            }
            Phase::Waiting { cause: cause @ (Wait::Retry | Wait::Callback), until } if self.now < until => {
                Decision::Wait(Some(cause))
            }
            Phase::Waiting { .. } => self.start(claim),
            Phase::Running(lease) if lease.claim == claim.id => self.grant(claim),
            Phase::Running(lease) if self.now >= deadline.rescue_at() => {
                let situation = format!("worker {} held the request and gave no sign", lease.worker);
                self.resource.overruled = Some(lease);
                self.fail_at_deadline(claim, &situation)
            }
            Phase::Running(lease) if self.now >= lease.until => self.take_over(claim, &lease),
            Phase::Replying(lease) if lease.claim == claim.id || self.now >= lease.until => self.send(claim),
            Phase::Unsent { until } if self.now >= until => self.send(claim),
            Phase::Running(_) | Phase::Replying(_) | Phase::Unsent { .. } => Decision::Wait(None),
            Phase::Finished => self.finished(),
        }
    }

    fn take_over(&mut self, claim: &Claim, lease: &Lease) -> Decision {
        self.entry.failures += 1;
        self.entry.lost += 1;
        let detail =
            format!("attempt {}: worker {} stopped renewing its lease", self.entry.attempt, lease.worker);
        self.note(StepKind::Lost, Some(claim), &detail);
        self.entry.last_error = Some(detail);
        if self.entry.failures >= claim.max_attempts {
            return self.fail_as_poison(claim);
        }
        self.wait(Wait::Slot, self.now);
        self.advance(claim)
    }

    fn start(&mut self, claim: &Claim) -> Decision {
        match self.resource.join(self.request, self.entry, self.now) {
            None => {
                return self
                    .fail(claim, &format!("Over the limit of {MAX_LINE} waiting requests a resource"));
            }
            // It is woken when its turn comes; the time is in case the waker dies first.
            Some(1..) => return self.queue_for(Wait::Turn, self.now + claim.lease, claim),
            Some(0) => {}
        }
        match &self.resource.overruled {
            Some(lease) if self.now < lease.until => return self.queue_for(Wait::Turn, lease.until, claim),
            _ => self.resource.overruled = None,
        }
        let last_chance = self.entry.lost > 0 && self.entry.failures + 1 >= claim.max_attempts;
        let is_suspect = self.entry.lost >= LOSSES_BEFORE_ISOLATION || last_chance;
        match (self.resource.rule(self.entry), claim.room) {
            (Ruling::NothingToDelete, _) => {
                let reply = gate::success(&self.entry.subject, None, Object::new(), false);
                self.record(Some(claim), reply, "its Create built nothing, so the handler was not called");
                self.send(claim)
            }
            (Ruling::AlreadyDeleted, _) => {
                self.fail(claim, "Not run: a later Delete of this resource has been handled already")
            }
            (Ruling::Run { .. }, Room::None) => self.queue_for(Wait::Slot, self.now, claim),
            (Ruling::Run { .. }, Room::Slot) if is_suspect => {
                self.queue_for(Wait::Isolation, self.now + ISOLATION_RECHECK, claim)
            }
            (Ruling::Run { .. }, _) => {
                if !std::mem::take(&mut self.entry.polling) {
                    self.entry.attempt += 1;
                }
                self.note(StepKind::Started, Some(claim), &format!("attempt {}", self.entry.attempt));
                self.grant(claim)
            }
        }
    }

    fn grant(&mut self, claim: &Claim) -> Decision {
        self.enter(Phase::Running(self.lease(claim)));
        self.resource.keeps_outputs |= claim.keeps_outputs;
        let physical_id = match self.resource.rule(self.entry) {
            Ruling::Run { physical_id } => physical_id,
            Ruling::NothingToDelete | Ruling::AlreadyDeleted => None,
        };
        Decision::Run(Box::new(Grant {
            is_new: self.admitted,
            dialect: self.entry.subject.dialect,
            attempt: self.entry.attempt,
            physical_id,
            context: self.entry.context.clone(),
            previous: self.resource.outputs.clone(),
            traceparent: self.entry.traceparent.clone(),
            time_left: self.entry.deadline.answer_by().since(self.now),
        }))
    }

    fn renew(&mut self, claim: &Claim) -> Decision {
        match &self.entry.phase {
            Phase::Running(held) if held.claim == claim.id => self.enter(Phase::Running(self.lease(claim))),
            _ => return Decision::Overruled,
        }
        Decision::Noted
    }

    fn finish(&mut self, claim: &Claim, outcome: &Outcome) -> Decision {
        let (Outcome::Done { physical_id, .. }
        | Outcome::Failed { physical_id, .. }
        | Outcome::InProgress { physical_id, .. }) = outcome;
        self.entry.built = physical_id.clone().filter(|id| !id.is_empty()).or(self.entry.built.take());
        let answer_by = self.entry.deadline.answer_by();
        match outcome {
            Outcome::Done { physical_id, data, no_echo } => {
                // An id from an attempt that failed says nothing about the one that succeeded.
                let physical_id =
                    physical_id.clone().or(self.entry.context.as_ref().and(self.entry.built.clone()));
                let reply = gate::success(&self.entry.subject, physical_id, data.clone(), *no_echo);
                self.record(Some(claim), reply, "");
                self.send(claim)
            }
            Outcome::Failed { reason, retry: false, .. } => self.fail(claim, reason),
            Outcome::Failed { reason, retry: true, .. } => {
                self.entry.failures += 1;
                let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(60));
                let until = self.now + backoff.after(self.entry.failures);
                if self.entry.failures >= claim.max_attempts {
                    let limit = claim.max_attempts;
                    return self
                        .fail(claim, &format!("After {limit} attempts (worker.max_attempts): {reason}"));
                }
                if until >= answer_by {
                    return self.fail(claim, &format!("With no time left to try again: {reason}"));
                }
                self.note(StepKind::Retrying, Some(claim), reason);
                self.entry.last_error = Some(reason[..reason.floor_char_boundary(2048)].to_owned());
                self.wait(Wait::Retry, until)
            }
            Outcome::InProgress { context, delay, .. } => {
                self.entry.context = Some(context.clone());
                self.entry.polling = true;
                self.note(StepKind::InProgress, Some(claim), &format!("next call in {delay:?}"));
                self.wait(Wait::Callback, self.now + *delay)
            }
        }
    }

    /// A call has ended, but its claim no longer counts, or this is a repeat of the same report.
    fn on_stale_stop(&mut self, claim: &Claim) -> Decision {
        if matches!(&self.entry.phase, Phase::Replying(lease) if lease.claim == claim.id) {
            return self.send(claim);
        }
        self.changed |= self.resource.overruled.take_if(|lease| lease.claim == claim.id).is_some();
        Decision::Overruled
    }

    fn on_sent(&mut self, claim: &Claim, results: &[(ResponseUrl, SendResult)]) -> Decision {
        let is_late = self.now >= self.entry.deadline.at;
        for (url, result) in results {
            let Some(target) =
                self.entry.targets.iter_mut().find(|target| target.url == *url && target.is_due())
            else {
                continue;
            };
            let (kind, detail, result) = match result {
                SendResult::Delivered => (StepKind::ReplySent, url.to_string(), result.clone()),
                SendResult::Failed(why) if !is_late => (StepKind::ReplyFailed, why.clone(), result.clone()),
                SendResult::Failed(why) | SendResult::Refused(why) => {
                    (StepKind::ReplyRefused, why.clone(), SendResult::Refused(why.clone()))
                }
            };
            target.result = Some(result);
            self.note(kind, Some(claim), &detail);
        }
        if !matches!(&self.entry.phase, Phase::Replying(lease) if lease.claim == claim.id) {
            return Decision::Overruled;
        }
        self.entry.dead_letter = None;
        if self.entry.targets.iter().any(|target| target.result.is_none()) {
            return self.send(claim);
        }
        if self.entry.targets.iter().any(Target::is_due) {
            self.entry.failed_sends += 1;
            let delay =
                Backoff::new(Duration::from_secs(1), Duration::from_secs(30)).after(self.entry.failed_sends);
            self.enter(Phase::Unsent {
                until: self.now + delay.min(self.entry.deadline.at.since(self.now) / 2),
            });
            return Decision::Wait(None);
        }
        self.enter(Phase::Finished);
        self.finished()
    }

    fn on_operator_fail(&mut self, by: &str, reason: &str) -> Decision {
        match self.entry.phase.clone() {
            Phase::Running(lease) => self.resource.overruled = Some(lease),
            Phase::Waiting { .. } => {}
            _ => return Decision::Overruled,
        }
        self.entry.timeline.push(self.now, StepKind::FailedByOperator, Some(by), reason);
        self.record(None, gate::failure(&self.entry.subject, reason, self.entry.built.clone()), "");
        let is_unseen = self.entry.targets.is_empty();
        self.enter(if is_unseen { Phase::Finished } else { Phase::Unsent { until: self.now } });
        Decision::Noted
    }

    fn on_resend(&mut self, by: &str) -> Decision {
        if self.entry.reply.is_none() || self.entry.targets.is_empty() {
            return Decision::Overruled;
        }
        self.entry.timeline.push(self.now, StepKind::ResendRequested, Some(by), "");
        self.entry.targets.iter_mut().for_each(|target| target.result = None);
        self.enter(Phase::Unsent { until: self.now });
        Decision::Noted
    }

    fn fail_as_poison(&mut self, claim: &Claim) -> Decision {
        let reason = format!(
            "Gave up after {} attempts (worker.max_attempts); in {} the worker died or went silent",
            self.entry.failures, self.entry.lost
        );
        self.entry.dead_letter = Some(reason.clone());
        self.fail(claim, &reason)
    }

    fn fail_at_deadline(&mut self, claim: &Claim, situation: &str) -> Decision {
        let mut reason = self.entry.deadline.reason(situation);
        if let Some(error) = &self.entry.last_error {
            reason += &format!(". Last error: {error}");
        }
        self.fail(claim, &reason)
    }

    fn fail(&mut self, claim: &Claim, reason: &str) -> Decision {
        self.record(Some(claim), gate::failure(&self.entry.subject, reason, self.entry.built.clone()), "");
        self.send(claim)
    }

    /// The one place where a request gets its outcome.
    fn record(&mut self, claim: Option<&Claim>, reply: Reply, remark: &str) {
        let detail = match reply.reason().unwrap_or(remark) {
            "" => reply.status().as_str().to_owned(),
            why => format!("{}: {why}", reply.status().as_str()),
        };
        self.note(StepKind::Recorded, claim, &detail);
        self.resource.leave(self.request, self.entry, &reply, self.now);
        (self.entry.reply, self.entry.recorded_at) = (Some(reply), Some(self.now));
        (self.entry.context, self.entry.last_error) = (None, None);
        self.recorded = true;
    }

    fn send(&mut self, claim: &Claim) -> Decision {
        let Some(reply) = self.entry.reply.clone() else { return Decision::Overruled };
        let deadline = self.entry.deadline;
        let mut lease = self.lease(claim);
        // If this worker dies, another must take over while the engine still waits.
        if self.now < deadline.rescue_at() {
            lease.until = lease.until.min(deadline.rescue_at());
        }
        self.enter(Phase::Replying(lease));
        let due = self.entry.targets.iter().filter(|target| target.is_due());
        Decision::Send(Box::new(Dispatch {
            subject: self.entry.subject.clone(),
            queue: self.entry.queue.clone(),
            reply,
            urls: due.map(|target| target.url.clone()).collect(),
            deadline,
            time_left: deadline.at.since(self.now),
            is_new: self.recorded,
            dead_letter: self.entry.dead_letter.clone(),
        }))
    }

    fn finished(&self) -> Decision {
        Decision::Finished { undelivered: self.entry.send_error().map(str::to_owned) }
    }

    /// Makes `url` due, and returns whether it was known.
    fn add_target(&mut self, url: &ResponseUrl) -> bool {
        let targets = &mut self.entry.targets;
        if let Some(known) = targets.iter_mut().find(|target| target.url == *url) {
            known.result = None;
            return true;
        }
        if targets.len() >= MAX_TARGETS {
            targets.remove(targets.iter().position(|target| !target.is_due()).unwrap_or(1));
        }
        targets.push(Target { url: url.clone(), result: None });
        false
    }

    /// Like [`wait`](Self::wait), with a step in the timeline the first time.
    fn queue_for(&mut self, cause: Wait, until: Timestamp, claim: &Claim) -> Decision {
        let last = self.entry.timeline.steps().last();
        if last.is_none_or(|step| step.detail.as_deref() != Some(cause.describe())) {
            self.note(StepKind::Waiting, Some(claim), cause.describe());
        }
        self.wait(cause, until)
    }

    fn wait(&mut self, cause: Wait, until: Timestamp) -> Decision {
        self.enter(Phase::Waiting { cause, until });
        Decision::Wait(Some(cause))
    }

    fn is_running(&self, claim: &Claim) -> bool {
        matches!(&self.entry.phase, Phase::Running(lease) if lease.claim == claim.id)
    }

    fn lease(&self, claim: &Claim) -> Lease {
        Lease { claim: claim.id, worker: claim.worker.to_string(), until: self.now + claim.lease }
    }

    fn enter(&mut self, phase: Phase) {
        self.entry.phase = phase;
        self.changed = true;
    }

    fn note(&mut self, kind: StepKind, claim: Option<&Claim>, detail: &str) {
        self.entry.timeline.push(self.now, kind, claim.map(|claim| &*claim.worker), detail);
        self.changed = true;
    }
}
