//! Calls a function of a template as Function Compute would call it asynchronously.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use stackhand_protocol::{Backoff, Jitter, Object, Outcome, Request, ServiceToken, Timestamp, redact};
use stackhand_store::hosted::{Deployment, Target};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use super::function_settings::{DEFAULT_SECONDS, port, settings, text};
use super::{Hosted, Hosting, timed};
use crate::runtime::{self, Fault};
use crate::{Call, CallParts, Handler, HandlerResult, Kind, Route};

/// Allowed for starting a process, which does not count toward the function's `Timeout`.
const START_LIMIT: Duration = Duration::from_secs(30);

/// The route has no `timeout`. The handler enforces the function's own, which leaves out the start of a
/// process, and whose expiry may be retried.
pub(super) fn route(deployment: Deployment, hosted: &Hosted) -> Route {
    let concurrency = settings(&deployment).ok().and_then(|settings| runtime::calls_at_once(&settings));
    let (hosting, others) = (hosted.hosting.clone(), hosted.this.clone());
    let function =
        HostedFunction { deployment, hosting, others, code: OnceCell::new(), is_warm: false.into() };
    Route { concurrency, ..Route::new("hosted:function", Arc::new(function)) }
}

struct HostedFunction {
    deployment: Deployment,
    hosting: Hosting,
    /// Where its destinations are.
    others: Weak<Hosted>,
    /// Unpacked at the first call.
    code: OnceCell<(Arc<dyn Handler>, TempDir)>,
    /// Whether a custom runtime is likely to be running already.
    is_warm: AtomicBool,
}

#[async_trait]
impl Handler for HostedFunction {
    async fn handle(&self, call: &Call) -> HandlerResult {
        let ended = match super::target(call) {
            Ok(Target::Function { queued_at, .. }) => self.invoke(call, queued_at).await,
            // It is another function's destination, which is neither retried nor passed on.
            _ => self.run(call).await,
        };
        Ok(ended.unwrap_or_else(Outcome::from))
    }

    async fn shutdown(&self) {
        if let Some((handler, _)) = self.code.get() {
            handler.shutdown().await;
        }
    }
}

impl HostedFunction {
    async fn invoke(&self, call: &Call, queued_at: Timestamp) -> Result<Outcome, Fault> {
        let policy = &self.deployment.properties["AsyncConfiguration"];
        let failures =
            call.callback_context().and_then(|context| context.get("Failures")?.as_u64()).unwrap_or(0);
        let max_age = policy["MaxAsyncEventAgeInSeconds"].as_u64();
        let is_expired =
            |at: Timestamp| max_age.is_some_and(|seconds| at.since(queued_at) > Duration::from_secs(seconds));
        let (outcome, condition) = if is_expired(Timestamp::now()) {
            (
                Outcome::failed("The request waited longer than the function's MaxAsyncEventAgeInSeconds"),
                "EventAgeExceeded",
            )
        } else {
            (self.run(&with_fields(call, Object::new())?).await?, "RetriesExhausted")
        };
        // A FAILED with a physical id is a reply that the function sent, so it is not retried as an error.
        let error = match &outcome {
            Outcome::Failed { reason, physical_id: None, .. } => Some(reason.as_str()),
            _ => None,
        };
        let delay = Backoff::new(Duration::from_millis(500), Duration::from_secs(30))
            .after(failures.min(32) as u32 + 1, Jitter::random());
        let next = Timestamp::now() + delay;
        let may_retry = failures < policy["MaxAsyncRetryAttempts"].as_u64().unwrap_or(0)
            && !is_expired(next)
            && next < call.0.deadline;
        if error.is_some() && may_retry {
            return Ok(Outcome::in_progress(delay, [("Failures", failures + 1)]));
        }
        if let Some(destination) =
            policy["Destination"][if error.is_some() { "OnFailure" } else { "OnSuccess" }].as_str()
        {
            let record = json!({
                "timestamp": Timestamp::now().as_millis(),
                "requestContext": {
                    "requestId": call.request_id(),
                    "functionArn": self.deployment.arn,
                    "condition": error.map_or("", |_| condition),
                    "approximateInvokeCount": failures + 1,
                },
                "requestPayload": with_fields(call, Object::new())?.0.request.fields().to_text().get(),
                "responseContext": {"statusCode": 200, "functionError": error.unwrap_or_default()},
                "responsePayload": "",
            });
            // The destination gets half of the time left, so that the request is still answered in time.
            let called = tokio::time::timeout(
                call.0.deadline.since(Timestamp::now()) / 2,
                self.call_destination(destination, call, record),
            )
            .await;
            if let Err(Fault { reason, .. }) = called.unwrap_or_else(|_| Err("it took too long".into())) {
                tracing::warn!(destination, reason, "the function's destination was not reached");
            }
        }
        Ok(match outcome {
            Outcome::Failed { reason, physical_id, .. } => {
                Outcome::Failed { reason, physical_id, retry: false }
            }
            other => other,
        })
    }

    /// Calls the destination's function. It sends no reply, so the outcome of that call is ignored.
    async fn call_destination(&self, destination: &str, call: &Call, record: Value) -> Result<(), Fault> {
        let arn = destination.parse::<ServiceToken>().map_err(|error| format!("it {error}"))?.to_string();
        let found = self.hosting.code()?.deployments(&arn, call.stack_id()).await?;
        let [function] = found.try_into().map_err(|_| "it is not the function of one stack")?;
        let route = self.others.upgrade().ok_or("the worker is stopping")?.function_route(function).await;
        let call = with_fields(call, record.as_object().cloned().unwrap_or_default())?;
        route.handler.handle(&call).await.map(drop).map_err(|error| error.to_string().into())
    }

    async fn run(&self, call: &Call) -> Result<Outcome, Fault> {
        self.hosting.check_enabled()?;
        let ((handler, _), function) = (self.code.get_or_try_init(|| self.load()).await?, &self.deployment);
        let seconds =
            |pointer| function.properties.pointer(pointer).and_then(Value::as_u64).map(Duration::from_secs);
        let timeout = seconds("/Timeout").unwrap_or(Duration::from_secs(DEFAULT_SECONDS));
        let mut limit = timeout;
        let is_server =
            function.properties["Runtime"].as_str().is_some_and(|runtime| runtime.starts_with("custom"));
        // Python and Node enforce `Timeout` inside the process. For them this limit only catches a hang in loading.
        if !is_server || !self.is_warm.load(Ordering::Relaxed) {
            limit +=
                START_LIMIT + seconds("/CustomHealthCheckConfig/InitialDelaySeconds").unwrap_or_default();
            if text(&function.properties["Initializer"]).is_some() {
                limit += seconds("/InitializationTimeout").unwrap_or(Duration::from_secs(DEFAULT_SECONDS));
            }
        }
        let call =
            Call(CallParts { deadline: call.0.deadline.min(Timestamp::now() + limit), ..call.0.clone() });
        let ended = tokio::select! {
            biased;
            ended = handler.handle(&call) => Some(ended),
            () = call.0.control.after_running_for(limit) => None,
        };
        let Some(ended) = ended else {
            self.is_warm.store(false, Ordering::Relaxed);
            return Ok(Outcome::failed(format!(
                "The function timed out after {} s (its Timeout), and was stopped",
                timeout.as_secs()
            )));
        };
        let outcome = ended.unwrap_or_else(|error| Outcome::failed(redact::error_chain(&*error)));
        self.is_warm.store(matches!(outcome, Outcome::Done { .. }), Ordering::Relaxed);
        Ok(outcome)
    }

    async fn load(&self) -> Result<(Arc<dyn Handler>, TempDir), Fault> {
        let function = &self.deployment;
        let mut settings = settings(function)?;
        let folder = match function.properties["Code"]["SourceCode"].as_str() {
            Some(source) => {
                let folder = tempfile::tempdir()?;
                tokio::fs::write(
                    folder.path().join(if settings.kind == Kind::Node { "index.js" } else { "index.py" }),
                    source,
                )
                .await?;
                folder
            }
            None => self.hosting.unpack(&function.revision, false).await?,
        };
        if settings.kind == Kind::Http {
            // Whatever else listens there would get this function's requests.
            let address = format!("127.0.0.1:{}", port(&function.properties));
            if tokio::net::TcpStream::connect(&address).await.is_ok() {
                return Err(
                    format!("{address} is in use on this worker; give the function another CAPort").into()
                );
            }
        } else {
            timed::put_in_front(&mut settings, &function.properties, folder.path()).await?;
        }
        Ok((Route::from_settings(&settings, folder.path(), &self.hosting.limits)?.handler, folder))
    }
}

/// The call as a function sees it: without Stackhand's routing and retry count, and with `more`.
fn with_fields(call: &Call, more: Object) -> Result<Call, Fault> {
    let mut fields = call.0.request.fields().clone();
    fields.remove(Target::FIELD);
    fields.extend(more);
    let request = Request::new(fields, Some(call.subject().dialect)).map_err(|error| error.to_string())?;
    Ok(Call(CallParts { request: Arc::new(request), callback_context: None, ..call.0.clone() }))
}
