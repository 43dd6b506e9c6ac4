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

/// The last three let a handler return a whole reply, as it would have posted it.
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

    /// A failure that another attempt would not mend.
    pub fn failed(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), physical_id: None, retry: false }
    }

    /// A failure that another attempt may mend.
    pub fn retry(reason: impl Into<String>) -> Self {
        Self::Failed { reason: reason.into(), physical_id: None, retry: true }
    }

    /// The failure that an invalid result comes to. It keeps any id, so that what was built gets its Delete.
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

/// Databases and tickets are numbered, and their handlers return the number.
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
