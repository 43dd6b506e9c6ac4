use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Dialect, Timestamp};

/// Everything that may say when the engine stops waiting, most trusted first.
#[derive(Debug, Clone, Copy, Default)]
pub struct DeadlineHints {
    /// From the message's attributes.
    pub stated: Option<Timestamp>,
    pub service_timeout: Option<Duration>,
    pub handler: Option<Duration>,
    pub queue: Option<Duration>,
}

/// When the engine stops waiting for a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deadline {
    pub sent_at: Timestamp,
    pub at: Timestamp,
    source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Source {
    Stated,
    ServiceTimeout,
    Handler,
    Queue,
    Default,
}

impl Deadline {
    pub fn stated(sent_at: Timestamp, at: Timestamp) -> Self {
        Self { sent_at, at, source: Source::Stated }
    }

    pub fn resolve(hints: DeadlineHints, dialect: Dialect, sent_at: Timestamp) -> Self {
        if let Some(at) = hints.stated {
            return Self::stated(sent_at, at.min(sent_at + Dialect::Ros.max_timeout()));
        }
        let (timeout, source) = [
            (hints.service_timeout, Source::ServiceTimeout),
            (hints.handler, Source::Handler),
            (hints.queue, Source::Queue),
        ]
        .into_iter()
        .find_map(|(timeout, source)| Some((timeout?, source)))
        .unwrap_or((dialect.default_timeout(), Source::Default));
        Self { sent_at, at: sent_at + timeout, source }
    }

    /// When work must stop, so that a FAILED still arrives in time.
    pub fn answer_by(&self) -> Timestamp {
        self.at - self.margin()
    }

    /// When any worker may answer FAILED, because the worker that holds the request has not answered.
    pub fn rescue_at(&self) -> Timestamp {
        self.at - self.margin() / 2
    }

    /// A tenth of the time allowed, between 1 s and 30 s, but never more than a quarter.
    fn margin(&self) -> Duration {
        let allowed = self.at.since(self.sent_at);
        (allowed / 10).clamp(Duration::from_secs(1), Duration::from_secs(30)).min(allowed / 4)
    }

    /// The reason for a FAILED at this deadline. `situation` completes "while …".
    pub fn reason(&self, situation: &str) -> String {
        let seconds = Duration::from_secs(self.at.since(self.sent_at).as_secs_f64().round() as u64);
        let advice = match self.source {
            Source::Stated => "",
            Source::ServiceTimeout => ". To allow longer, raise the resource's ServiceTimeout",
            Source::Handler => {
                ". The deadline is assumed: if the stack waits longer, raise `deadline` in this [[handler]]"
            }
            Source::Queue => {
                ". The deadline is assumed: if the stack waits longer, raise `deadline` in worker.queues"
            }
            Source::Default => {
                ". The deadline is assumed: if the stack waits longer, set `deadline` in the [[handler]] \
                 or in worker.queues"
            }
        };
        format!("The deadline of {} ran out while {situation}{advice}", humantime::format_duration(seconds))
    }
}
