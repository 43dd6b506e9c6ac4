//! The `cdk` style: the provider framework's `onEvent`, and its `isComplete` as IN_PROGRESS.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use stackhand_protocol::fields::{self, FieldError};
use stackhand_protocol::{Object, Outcome};

use super::Adapter;
use crate::Call;
use crate::runtime::{Fault, Invocation, Runtime};
use crate::transcript::Transcript;
use crate::{Settings, result};

pub(super) struct Cdk {
    /// Present if there is an `isComplete`.
    interval: Option<Duration>,
}

impl Cdk {
    pub(super) fn new(settings: &Settings) -> Self {
        let interval = settings.query_interval.unwrap_or(Duration::from_secs(5));
        Self { interval: settings.is_complete.as_ref().map(|_| interval) }
    }
}

#[async_trait]
impl Adapter for Cdk {
    async fn run(
        &self,
        runtime: &dyn Runtime,
        call: &Call,
        transcript: &Transcript,
    ) -> Result<Outcome, Fault> {
        let mut event = call.to_json();
        event.remove("CallbackContext");
        // The framework hides the URL in the same way.
        event.insert("ResponseURL".to_owned(), "...".into());

        let (Some(started), Some(interval)) = (call.callback_context(), self.interval) else {
            let mut started =
                object(runtime.invoke(Invocation::of(call, event), transcript).await?, transcript)?;
            if started.get("PhysicalResourceId").is_none_or(|id| id.is_null() || id == "") {
                started.insert(
                    "PhysicalResourceId".to_owned(),
                    call.physical_id().unwrap_or(call.request_id()).into(),
                );
            }
            let done = done(started.clone(), transcript)?;
            // What onEvent gave is recorded first, so that a lost worker does not run it again.
            return Ok(if self.interval.is_some() { waiting(started, Duration::ZERO) } else { done });
        };

        result::hide_secrets(&started.clone().into(), transcript);
        event.extend(started.clone());
        let invocation = Invocation { entry: "isComplete", ..Invocation::of(call, event) };
        let polled = runtime.invoke(invocation, transcript).await.and_then(|polled| {
            let polled = object(polled, transcript)?;
            Ok(
                match completed(started, polled)
                    .map_err(|error| format!("In isComplete's result, {error}"))?
                {
                    Some(result) => done(result, transcript)?,
                    None => waiting(started.clone(), interval),
                },
            )
        });
        Ok(polled.unwrap_or_else(|Fault { reason, retry }| Outcome::Failed {
            reason,
            physical_id: id_of(started),
            retry,
        }))
    }
}

fn object(returned: Value, transcript: &Transcript) -> Result<Object, String> {
    result::hide_secrets(&returned, transcript);
    match returned {
        Value::Null => Ok(Object::new()),
        Value::Object(fields) => Ok(fields),
        _ => Err("The handler must return an object".into()),
    }
}

/// onEvent's result with isComplete's `Data` added, if the latter says that the work is done.
fn completed(started: &Object, polled: Object) -> Result<Option<Object>, FieldError> {
    let added = fields::object(&polled, "Data")?.cloned().unwrap_or_default();
    if !fields::flag(&polled, "IsComplete")? {
        let early = FieldError::new("Data", "is allowed only when IsComplete is true");
        return if added.is_empty() { Ok(None) } else { Err(early) };
    }
    let mut data = fields::object(started, "Data")?.cloned().unwrap_or_default();
    data.extend(added);
    let mut result = started.clone();
    result.insert("Data".to_owned(), data.into());
    if fields::flag(&polled, "NoEcho")? {
        result.insert("NoEcho".to_owned(), true.into());
    }
    Ok(Some(result))
}

/// Any other field of onEvent's result is for isComplete.
fn done(mut result: Object, transcript: &Transcript) -> Result<Outcome, String> {
    result.retain(|name, _| matches!(name.as_str(), "PhysicalResourceId" | "Data" | "NoEcho"));
    Ok(result::outcome(&result.into(), transcript))
}

fn waiting(started: Object, delay: Duration) -> Outcome {
    Outcome::InProgress { physical_id: id_of(&started), context: started, delay }
}

fn id_of(started: &Object) -> Option<String> {
    started.get("PhysicalResourceId").map(result::text)
}
