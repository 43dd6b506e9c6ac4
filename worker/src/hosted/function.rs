//! Calls a function of a template as Function Compute would call it asynchronously.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use stackhand_protocol::settings::Secret;
use stackhand_protocol::{Backoff, Object, Outcome, Request, ServiceToken, Timestamp, redact};
use stackhand_store::stacks::{Deployment, Hosted as _};
use tokio::sync::Semaphore;

use super::loaded::Code;
use super::{Failure, Hosted, timed};
use crate::Call;
use crate::handlers::{self, Kind, Settings, Style};

pub(super) const DEFAULT_SECONDS: u64 = 3;
const DEFAULT_PORT: u64 = 9000;
/// Starting a process is not the function's own time.
const START_LIMIT: Duration = Duration::from_secs(30);

impl Hosted {
    pub(super) async fn invoke(
        &self,
        call: &Call,
        arn: &str,
        stack_id: &str,
        queued_at: Timestamp,
    ) -> Result<Outcome, Failure> {
        let function = self.store()?.hosted::<Deployment>(&Deployment::id_of(arn, stack_id)).await?;
        let (function, _) = function.ok_or_else(|| format!("The function {arn} no longer exists"))?;
        let policy = &function.properties["AsyncConfiguration"];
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
            (self.run(&function, &with_fields(call, Object::new())?).await?, "RetriesExhausted")
        };
        // A failure that names what it built is the function's answer, not its error.
        let error = match &outcome {
            Outcome::Failed { reason, physical_id: None, .. } => Some(reason.as_str()),
            _ => None,
        };
        let delay = Backoff::new(Duration::from_millis(500), Duration::from_secs(30))
            .after(failures.min(32) as u32 + 1);
        let next = Timestamp::now() + delay;
        let may_retry = failures < policy["MaxAsyncRetryAttempts"].as_u64().unwrap_or(0)
            && !is_expired(next)
            && next < call.deadline;
        if error.is_some() && may_retry {
            let context = Object::from_iter([("Failures".to_owned(), (failures + 1).into())]);
            return Ok(Outcome::InProgress { physical_id: None, context, delay });
        }
        if let Some(destination) =
            policy["Destination"][if error.is_some() { "OnFailure" } else { "OnSuccess" }].as_str()
        {
            let record = json!({
                "timestamp": Timestamp::now().as_millis(),
                "requestContext": {
                    "requestId": call.request_id(),
                    "functionArn": arn,
                    "condition": error.map_or("", |_| condition),
                    "approximateInvokeCount": failures + 1,
                },
                "requestPayload": Value::from(with_fields(call, Object::new())?.request.fields().clone()).to_string(),
                "responseContext": {"statusCode": 200, "functionError": error.unwrap_or_default()},
                "responsePayload": "",
            });
            // The request's own answer matters more than its destination.
            let told = tokio::time::timeout(
                call.deadline.since(Timestamp::now()) / 2,
                self.tell(destination, call, record),
            )
            .await;
            if let Err(Failure { reason, .. }) = told.unwrap_or_else(|_| Err("it took too long".into())) {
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

    /// A destination sends no reply, so how its call ends says nothing.
    async fn tell(&self, destination: &str, call: &Call, record: Value) -> Result<(), Failure> {
        let arn = destination.parse::<ServiceToken>().map_err(|error| format!("it {error}"))?.to_string();
        let [function] = &self.store()?.deployments(&arn, call.stack_id()).await?[..] else {
            return Err("it is not the function of one stack".into());
        };
        self.run(function, &with_fields(call, record.as_object().cloned().unwrap_or_default())?)
            .await
            .map(drop)
    }

    async fn run(&self, function: &Deployment, call: &Call) -> Result<Outcome, Failure> {
        self.check_enabled()?;
        let code = self.loaded.get(&function.id(), &function.revision, self.load_function(function)).await?;
        let seconds =
            |pointer| function.properties.pointer(pointer).and_then(Value::as_u64).map(Duration::from_secs);
        let timeout = seconds("/Timeout").unwrap_or(Duration::from_secs(DEFAULT_SECONDS));
        let _place = code.places.acquire().await.map_err(|error| error.to_string())?;
        let mut limit = timeout;
        let is_server =
            function.properties["Runtime"].as_str().is_some_and(|runtime| runtime.starts_with("custom"));
        // An interpreter keeps its own time, so there this only catches code that hangs as it loads.
        if !is_server || !code.is_warm.load(Ordering::Relaxed) {
            limit +=
                START_LIMIT + seconds("/CustomHealthCheckConfig/InitialDelaySeconds").unwrap_or_default();
            if text(&function.properties["Initializer"]).is_some() {
                limit += seconds("/InitializationTimeout").unwrap_or(Duration::from_secs(DEFAULT_SECONDS));
            }
        }
        let call = Call { deadline: call.deadline.min(Timestamp::now() + limit), ..call.clone() };
        let Ok(ended) = tokio::time::timeout(limit, code.handler.handle(&call)).await else {
            code.is_warm.store(false, Ordering::Relaxed);
            return Ok(Outcome::failed(format!(
                "The function timed out after {} s (its Timeout), and was stopped",
                timeout.as_secs()
            )));
        };
        let outcome = ended.unwrap_or_else(|error| Outcome::failed(redact::error_chain(&*error)));
        code.is_warm.store(matches!(outcome, Outcome::Done { .. }), Ordering::Relaxed);
        Ok(outcome)
    }

    async fn load_function(&self, function: &Deployment) -> Result<Code, Failure> {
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
            None => self.unpack(&function.revision, false).await?,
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
        let route = handlers::build(&settings, folder.path(), &self.limits)?;
        let places = Semaphore::new(route.concurrency.unwrap_or(1));
        Ok(Code { handler: route.handler, provider: None, places, is_warm: false.into(), _folder: folder })
    }
}

/// The call as a function sees it: without Stackhand's routing and retry count, and with `more`.
fn with_fields(call: &Call, more: Object) -> Result<Call, Failure> {
    let mut fields = call.request.fields().clone();
    fields.shift_remove(stackhand_store::stacks::Target::FIELD);
    fields.extend(more);
    let request = Request::new(fields, Some(call.subject().dialect)).map_err(|error| error.to_string())?;
    Ok(Call { request: Arc::new(request), callback_context: None, ..call.clone() })
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

fn port(properties: &Value) -> u64 {
    properties["CAPort"].as_u64().unwrap_or(DEFAULT_PORT)
}

/// The `[[handler]]` block that means the same as the function's properties.
fn settings(Deployment { properties, arn, .. }: &Deployment) -> Result<Settings, String> {
    let runtime = properties["Runtime"].as_str().unwrap_or_default();
    let kind = match runtime {
        _ if runtime.starts_with("python") => Kind::Python,
        _ if runtime.starts_with("nodejs") => Kind::Node,
        _ if runtime == "custom" || runtime.starts_with("custom.") => Kind::Http,
        _ => return Err(format!("The runtime {runtime} cannot run here; Python, Node and custom can")),
    };
    let part = |index| arn.split(':').nth(index).map(str::to_owned);
    let own = properties["EnvironmentVariables"].as_object().into_iter().flatten();
    let own = own.map(|(name, value)| (name.as_str(), value.as_str().map(str::to_owned)));
    let variables = own.chain([
        ("FC_REGION", part(2)),
        ("FC_ACCOUNT_ID", part(3)),
        ("FC_SERVICE_NAME", text(&properties["ServiceName"])),
        ("FC_FUNCTION_NAME", text(&properties["FunctionName"])),
        ("FC_FUNCTION_MEMORY_SIZE", properties["MemorySize"].as_u64().map(|size| size.to_string())),
    ]);
    // A process that has its soft share is left alone while another can start.
    let share = properties["InstanceSoftConcurrency"].as_u64().filter(|_| kind != Kind::Http);
    let mut settings = Settings {
        resource_type: "ALIYUN::FC::Function".to_owned(),
        kind,
        style: Some(Style::Fc),
        entry: text(&properties["Handler"]),
        env: variables.filter_map(|(name, value)| Some((name.to_owned(), Secret::new(value?)))).collect(),
        timeout: Some(Duration::from_secs(properties["Timeout"].as_u64().unwrap_or(DEFAULT_SECONDS))),
        process_concurrency: share
            .or(properties["InstanceConcurrency"].as_u64())
            .map(|calls| calls.clamp(1, 100) as usize),
        initializer: text(&properties["Initializer"]),
        pre_stop: text(&properties["InstanceLifecycleConfig"]["PreStop"]["Handler"]),
        ..Settings::default()
    };
    if kind == Kind::Http {
        let start = &properties["CustomRuntimeConfig"];
        let words = [&start["Command"], &start["Args"]].into_iter().filter_map(Value::as_array).flatten();
        // The cloud unpacks into /code, and here the function starts in its own folder.
        let local =
            |word: &str| word.strip_prefix("/code/").map_or(word.to_owned(), |rest| format!("./{rest}"));
        let command: Vec<_> = words.filter_map(Value::as_str).map(local).collect();
        settings.command = Some(if command.is_empty() { vec!["./bootstrap".to_owned()] } else { command });
        settings.url = Some(Secret::new(format!("http://127.0.0.1:{}/", port(properties))));
        let path = text(&properties["CustomHealthCheckConfig"]["HttpGetUrl"]);
        settings.health_check = path.map(|path| format!("/{}", path.trim_start_matches(['/', '\\'])));
    }
    Ok(settings)
}
