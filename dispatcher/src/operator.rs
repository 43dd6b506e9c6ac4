//! What an operator can do to a request. Workers carry it out, since only they reply to clouds.

use stackhand_ledger::operation::Change;
use stackhand_ledger::{Decision, Event, Key};
use stackhand_protocol::Status;
use stackhand_store::listing::Record;

use crate::{Code, Dispatcher, Problem};

impl Dispatcher {
    /// Fails a request now. Its handler is stopped, or never started.
    pub(crate) async fn fail(&self, record: &Record, reason: String, by: &str) -> Result<(), Problem> {
        if let Some(reply) = record.reply() {
            return Err(already_answered(reply.status()));
        }
        // The ledger goes first, so that a worker and the dispatcher cannot each decide an outcome.
        let (subject, ledger) = (record.subject(), self.store().ledger());
        let unseen = Some(Box::new((subject.clone(), record.deadline())));
        let decision = ledger.apply(Key::of(subject), Event::Fail { by: by.into(), reason, unseen }).await?;
        let reply = ledger.entry(Key::of(subject)).await?.and_then(|entry| entry.reply);
        let reply = reply.ok_or_else(|| Code::NOT_FOUND.because("the request is no longer in the ledger"))?;
        let status = reply.status();
        if let Record::Dispatched(..) = record {
            self.apply(&subject.request_id, Change::Conclude(reply)).await?;
        }
        if matches!(decision, Decision::Noted) { Ok(()) } else { Err(already_answered(status)) }
    }

    /// Has a worker send the recorded reply again, to every URL that the request came with.
    pub(crate) async fn resend(&self, record: &Record, by: &str) -> Result<(), Problem> {
        let resend = Event::Resend { by: by.into() };
        match self.store().ledger().apply(Key::of(record.subject()), resend).await? {
            Decision::Noted => Ok(()),
            _ => Err(Code::NOTHING_TO_RESEND.because("no worker has recorded a reply to this request")),
        }
    }
}

fn already_answered(status: Status) -> Problem {
    Code::ALREADY_ANSWERED.because(format!("the request has its outcome already: {}", status.as_str()))
}
