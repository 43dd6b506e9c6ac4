use std::fmt;
use std::time::Duration;

use serde_json::Value;

use crate::Object;
use crate::fields::{self, FieldError};

/// What a handler returns.
#[derive(Clone, PartialEq)]
pub enum Outcome {
    /// The work is done.
    Done {
        /// Without one, a Create gets a stable id of its own and an Update keeps the one it has.
        physical_id: Option<String>,
        /// The resource's attributes, for `Fn::GetAtt`.
        data: Object,
        /// Whether `data` is secret.
        no_echo: bool,
    },
    /// The work failed.
    Failed {
        /// Shown in the stack's events.
        reason: String,
        /// What a failed Create left behind. Without it, the Delete that follows skips the handler.
        physical_id: Option<String>,
        /// Whether another attempt may help.
        retry: bool,
    },
    /// Not yet: free the slot, and call the handler again later, on any worker.
    InProgress {
        /// Handed to the next call as its `CallbackContext`.
        context: Object,
        /// How long to wait before that call.
        delay: Duration,
        /// What a Create has built so far, so that it is deleted even if the deadline passes.
        physical_id: Option<String>,
    },
}

/// Why JSON from a handler is not a result. It never quotes a value, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum InvalidOutcome {
    #[error("the handler's result {0}")]
    Malformed(String),
    #[error("in the handler's result, {0}")]
    Field(#[from] FieldError),
}

const DEFAULT_CALLBACK_DELAY: Duration = Duration::from_secs(1);

/// The fields of a result. The last three let a handler return a whole reply, as it would have posted it.
const FIELDS: &[&str] = &[
    "Status",
    "PhysicalResourceId",
    "Data",
    "NoEcho",
    "Reason",
    "Retry",
    "CallbackContext",
    "CallbackDelaySeconds",
    "RequestId",
    "StackId",
    "LogicalResourceId",
];

const NOT_OF_A_SUCCESS: [&str; 4] = ["Reason", "Retry", "CallbackContext", "CallbackDelaySeconds"];

impl Outcome {
    /// Success, with no attributes and no id of the handler's choosing.
    pub fn done() -> Self {
        Self::Done { physical_id: None, data: Object::new(), no_echo: false }
    }

    /// Success, with attributes for `Fn::GetAtt`: an [`Object`], or pairs such as `[("Port", 5432)]`.
    pub fn done_with(data: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>) -> Self {
        Self::Done { physical_id: None, data: object(data), no_echo: false }
    }

    /// Like [`done_with`](Self::done_with), for attributes that are masked wherever they are shown.
    pub fn done_with_secret(data: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>) -> Self {
        Self::Done { physical_id: None, data: object(data), no_echo: true }
    }

    /// Not finished: the handler is called again after `delay`, with `context` as its `callback_context`.
    pub fn in_progress(
        delay: Duration,
        context: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>,
    ) -> Self {
        Self::InProgress { context: object(context), delay, physical_id: None }
    }

    /// A failure that another attempt would not mend.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), physical_id: None, retry: false }
    }

    /// A failure that another attempt may mend.
    pub fn retry(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), physical_id: None, retry: true }
    }

    /// Gives the resource's physical id. On a failure or on progress it names what has been built,
    /// so that a rollback deletes it.
    #[must_use]
    pub fn with_id(mut self, id: impl Into<String>) -> Self {
        let (Self::Done { physical_id, .. }
        | Self::Failed { physical_id, .. }
        | Self::InProgress { physical_id, .. }) = &mut self;
        *physical_id = Some(id.into());
        self
    }

    /// The failure to report for an invalid result. It keeps any id, so that what was built gets its Delete.
    #[doc(hidden)]
    pub fn from_invalid(value: &Value, error: &InvalidOutcome) -> Self {
        let physical_id = value.as_object().and_then(|result| physical_id(result).ok()?);
        Self::Failed { reason: error.to_string(), physical_id, retry: false }
    }

    /// Reads a result in its JSON form. `null` is plain success.
    #[doc(hidden)]
    pub fn from_json(value: &Value) -> Result<Self, InvalidOutcome> {
        let result = match value {
            Value::Null => return Ok(Self::done()),
            Value::Object(result) => result,
            other => {
                let kind = crate::limits::kind_of(other);
                return Err(InvalidOutcome::Malformed(format!("must be a JSON object, not {kind}")));
            }
        };
        fields::only(result, FIELDS)?;
        let physical_id = physical_id(result)?;
        let status = fields::text(result, "Status")?;
        let is_set = |name: &&str| result.get(*name).is_some_and(|value| !value.is_null() && *value != false);
        if let (None, Some(name)) = (status, NOT_OF_A_SUCCESS.into_iter().find(is_set)) {
            Err(FieldError::new("Status", format!("is missing, and {name} needs it")))?;
        }
        Ok(match status {
            None | Some("SUCCESS") => Self::Done {
                physical_id,
                data: fields::object(result, "Data")?.cloned().unwrap_or_default(),
                no_echo: fields::flag(result, "NoEcho")?,
            },
            Some("FAILED") => Self::Failed {
                reason: fields::text(result, "Reason")?.unwrap_or_default().to_owned(),
                physical_id,
                retry: fields::flag(result, "Retry")?,
            },
            Some("IN_PROGRESS") => Self::InProgress {
                context: fields::object(result, "CallbackContext")?.cloned().unwrap_or_default(),
                delay: fields::seconds(result, "CallbackDelaySeconds")?.unwrap_or(DEFAULT_CALLBACK_DELAY),
                physical_id,
            },
            Some(_) => Err(FieldError::new("Status", "must be SUCCESS, FAILED or IN_PROGRESS"))?,
        })
    }
}

fn object(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<Value>)>) -> Object {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// A number is taken as its text, since handlers of numbered things, such as tickets, return one.
fn physical_id(result: &Object) -> Result<Option<String>, FieldError> {
    match result.get("PhysicalResourceId") {
        Some(Value::Number(number)) => Ok(Some(number.to_string())),
        _ => Ok(fields::text(result, "PhysicalResourceId")?.map(str::to_owned)),
    }
}

/// Data and context may be secret, so they stay out.
impl fmt::Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done { physical_id, no_echo, .. } => f
                .debug_struct("Done")
                .field("physical_id", physical_id)
                .field("no_echo", no_echo)
                .finish_non_exhaustive(),
            Self::Failed { reason, physical_id, retry } => f
                .debug_struct("Failed")
                .field("reason", reason)
                .field("physical_id", physical_id)
                .field("retry", retry)
                .finish(),
            Self::InProgress { delay, .. } => {
                f.debug_struct("InProgress").field("delay", delay).finish_non_exhaustive()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_constructor_makes_what_its_json_form_does() {
        let data = || [("Host", json!("db")), ("Port", json!(5432))];
        let attributes = json!({"Host": "db", "Port": 5432});
        let progress = Outcome::in_progress(Duration::from_secs(5), [("Job", 7)]);
        for (outcome, mut result) in [
            (Outcome::done(), json!({})),
            (Outcome::done_with(data()), json!({"Data": attributes})),
            (Outcome::done_with(object(data())), json!({"Data": attributes})),
            (Outcome::done_with_secret(data()), json!({"Data": attributes, "NoEcho": true})),
            (Outcome::failed("no"), json!({"Status": "FAILED", "Reason": "no"})),
            (Outcome::retry("no"), json!({"Status": "FAILED", "Reason": "no", "Retry": true})),
            (
                progress,
                json!({"Status": "IN_PROGRESS", "CallbackContext": {"Job": 7}, "CallbackDelaySeconds": 5}),
            ),
        ] {
            assert_eq!(Outcome::from_json(&result), Ok(outcome.clone()), "{result}");
            result["PhysicalResourceId"] = "db-1".into();
            assert_eq!(Outcome::from_json(&result), Ok(outcome.with_id("db-1")), "{result}");
        }
    }
}
