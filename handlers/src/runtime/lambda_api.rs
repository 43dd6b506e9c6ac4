//! The `bootstrap` kind: each process fetches its calls from a Lambda Runtime API of its own.

use std::process::Stdio;
use std::sync::Arc;

use async_trait::async_trait;
use axum::Router;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde_json::Value;
use stackhand_protocol::Limits;
use tokio::sync::{Mutex, mpsc};
use tokio_util::task::AbortOnDropHandle;

use super::pool::Pool;
use super::resident::Resident;
use super::{Fault, Function, Invocation, Runtime};
use crate::process::Program;
use crate::transcript::Transcript;
use crate::{Settings, Style, loopback, result};

/// The API has no log stream for a call, only one for the process, so this stands for "the usual id".
pub(crate) const SHARED_LOG_STREAM: &str = "stackhand-log-stream";

pub(super) struct Programs {
    pool: Pool<Instance>,
    program: Program,
    function: Function,
    limits: Limits,
    reads_result: bool,
}

impl Programs {
    pub(super) fn new(settings: &Settings, program: Program, function: Function, limits: &Limits) -> Self {
        let reads_result = settings.style() != Style::Lambda;
        Self { pool: Pool::new(settings), program, function, limits: *limits, reads_result }
    }

    fn start(&self) -> Result<Instance, String> {
        let (listener, address) = loopback::bind()?;
        let ((calls, next), (reports, reported)) = (mpsc::channel(1), mpsc::channel(1));
        let api = Arc::new(Api { next: next.into(), reports, limits: self.limits });
        let routes = Router::new()
            .route("/2018-06-01/runtime/invocation/next", get(next_call))
            .route("/2018-06-01/runtime/invocation/{id}/{kind}", post(report))
            .route("/2018-06-01/runtime/init/error", post(init_error))
            .with_state(api);
        let server = loopback::serve(loopback::listen(listener)?, routes);
        let mut program = self.program.clone();
        program.set("AWS_LAMBDA_RUNTIME_API", address.to_string());
        let resident = Resident::start(&program, Stdio::null())?;
        Ok(Instance { resident, calls, reported: reported.into(), _server: server })
    }
}

#[async_trait]
impl Runtime for Programs {
    async fn invoke(&self, invocation: Invocation<'_>, transcript: &Transcript) -> Result<Value, Fault> {
        let process = self.pool.book(&invocation, transcript, || self.start()).await?;
        // The id goes into a header and a path, where a RequestId might not fit.
        let id = uuid::Uuid::new_v4().to_string();
        let headers = [
            ("Content-Type", "application/json".to_owned()),
            ("Lambda-Runtime-Aws-Request-Id", id.clone()),
            ("Lambda-Runtime-Deadline-Ms", invocation.deadline.as_millis().to_string()),
            ("Lambda-Runtime-Invoked-Function-Arn", self.function.arn.clone()),
        ];
        let _ = process.calls.send((headers, invocation.event.body()).into_response()).await;
        let mut reported = process.reported.lock().await;
        let report = loop {
            tokio::select! {
                biased;
                Some(report) = reported.recv() => if report.id.as_ref().is_none_or(|of| *of == id) { break report },
                how = process.resident.ended() => return Err(process.lost(&how, transcript)),
            }
        };
        drop(reported);
        if report.id.is_none() {
            return Err(format!("The handler did not load: {}", error_text(&report.body?)).into());
        }
        // Some runtimes exit after they report an error, and the next call must not meet that.
        if report.is_error {
            return Err(error_text(&report.body?).into());
        }
        process.finish();
        Ok(if self.reads_result { result::parse(&report.body?, &self.limits)? } else { Value::Null })
    }

    async fn shutdown(&self) {
        drop(self.pool.take_all());
    }
}

fn error_text(body: &[u8]) -> String {
    let error: Value = serde_json::from_slice(body).unwrap_or_default();
    match (error["errorType"].as_str(), error["errorMessage"].as_str()) {
        (Some(kind), Some(message)) => format!("{kind}: {message}"),
        _ => String::from_utf8_lossy(body).into_owned(),
    }
}

struct Instance {
    resident: Resident,
    calls: mpsc::Sender<Response>,
    reported: Mutex<mpsc::Receiver<Report>>,
    _server: AbortOnDropHandle<()>,
}

impl AsRef<Resident> for Instance {
    fn as_ref(&self) -> &Resident {
        &self.resident
    }
}

struct Report {
    /// `None` if the program did not start.
    id: Option<String>,
    is_error: bool,
    body: Result<bytes::Bytes, String>,
}

struct Api {
    next: Mutex<mpsc::Receiver<Response>>,
    reports: mpsc::Sender<Report>,
    limits: Limits,
}

impl Api {
    async fn take(&self, id: Option<String>, is_error: bool, body: Body) -> Response {
        let body = result::read_body(body, &self.limits).await;
        let _ = self.reports.send(Report { id, is_error, body }).await;
        (StatusCode::ACCEPTED, r#"{"status":"OK"}"#).into_response()
    }
}

async fn next_call(State(api): State<Arc<Api>>) -> Response {
    api.next.lock().await.recv().await.unwrap_or_else(|| StatusCode::GONE.into_response())
}

async fn report(
    State(api): State<Arc<Api>>,
    Path((id, kind)): Path<(String, String)>,
    body: Body,
) -> Response {
    api.take(Some(id), kind != "response", body).await
}

async fn init_error(State(api): State<Arc<Api>>, body: Body) -> Response {
    api.take(None, true, body).await
}
