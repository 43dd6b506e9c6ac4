use std::fmt;

use bytes::Bytes;
use stackhand_protocol::{Object, Subject, Timestamp};

/// A request on its way to a service token.
#[derive(Clone)]
pub struct Message {
    /// The vendor's plain request JSON, presigned URLs included.
    pub body: Bytes,
    pub attributes: Attributes,
    /// Gives the routing key and the FIFO group. Absent on a dead letter that could not be read.
    pub subject: Option<Subject>,
    /// ROS's `HttpConfig`, for a web token.
    pub http_config: Option<Object>,
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message").field("subject", &self.subject).finish_non_exhaustive()
    }
}

/// What rides beside the body. A message from outside may have none of it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Attributes {
    pub deadline: Option<Timestamp>,
    /// Ours if the message has it, else the broker's own. A time in whole seconds is rounded up,
    /// though not past now, so that a Delete never seems older than it is.
    pub sent_at: Option<Timestamp>,
    /// W3C trace context.
    pub traceparent: Option<String>,
}

impl Attributes {
    const DEADLINE: &str = "stackhand-deadline";
    const SENT_AT: &str = "stackhand-sent-at";
    const TRACEPARENT: &str = "traceparent";

    /// The names and values on the wire. Times are milliseconds since the Unix epoch.
    pub fn to_pairs(&self) -> impl Iterator<Item = (&'static str, String)> {
        let millis = |time: Timestamp| time.as_millis().to_string();
        [
            (Self::DEADLINE, self.deadline.map(millis)),
            (Self::SENT_AT, self.sent_at.map(millis)),
            (Self::TRACEPARENT, self.traceparent.clone()),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }

    /// Takes one attribute from the wire. Other names, and values that make no sense, are ignored.
    pub fn read(&mut self, name: &str, value: &str) {
        let time = || value.parse().ok().map(Timestamp::from_millis).or_else(|| Timestamp::parse(value));
        match name {
            Self::DEADLINE => self.deadline = time().or(self.deadline),
            Self::SENT_AT => self.sent_at = time().or(self.sent_at),
            Self::TRACEPARENT if is_traceparent(value) => self.traceparent = Some(value.to_owned()),
            _ => {}
        }
    }
}

fn is_traceparent(value: &str) -> bool {
    value.split('-').map(str::len).eq([2, 32, 16, 2])
        && value.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}
