//! The `http` kind: a service, a sidecar, or a server that the worker starts, such as a custom runtime
//! of Function Compute.

use std::error::Error;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;
use stackhand_protocol::Limits;
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use url::Url;

use super::pool::{Pool, STOP_GRACE};
use super::resident::Resident;
use super::{Fault, Function, Invocation, Payload, Runtime};
use crate::process::Program;
use crate::transcript::Transcript;
use crate::{Settings, Style, loopback, result};

/// Function Compute's own limit.
const START_LIMIT: Duration = Duration::from_secs(120);
const START_POLL: Duration = Duration::from_millis(25);
const HEALTH_LIMIT: Duration = Duration::from_secs(3);

pub(super) struct Http {
    client: Client,
    place: Place,
    health_check: Option<String>,
    /// Present for a custom runtime of Function Compute.
    fc_headers: Option<Vec<(&'static str, String)>>,
    has_initializer: bool,
    has_pre_stop: bool,
    limits: Limits,
}

enum Place {
    Elsewhere(Server),
    Started { pool: Pool<Instance>, program: Program, url: Option<Url> },
}

struct Server {
    url: Url,
    ready: OnceCell<()>,
}

struct Instance {
    resident: Resident,
    server: Server,
}

impl AsRef<Resident> for Instance {
    fn as_ref(&self) -> &Resident {
        &self.resident
    }
}

impl Instance {
    fn start(program: &Program, url: Option<&Url>) -> Result<Self, String> {
        let url = match url {
            Some(url) => url.clone(),
            None => {
                Url::parse(&format!("http://{}/", loopback::bind()?.1)).map_err(|error| error.to_string())?
            }
        };
        let mut program = program.clone();
        for name in ["PORT", "FC_SERVER_PORT", "FC_CUSTOM_LISTEN_PORT"] {
            program.set(name, url.port_or_known_default().unwrap_or_default().to_string());
        }
        Ok(Self {
            resident: Resident::start(&program, Stdio::null())?,
            server: Server { url, ready: OnceCell::new() },
        })
    }
}

impl Http {
    pub(super) fn new(
        settings: &Settings,
        program: Program,
        function: &Function,
        limits: &Limits,
    ) -> Result<Self, String> {
        let parse =
            |text: &str| Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            settings.url.as_ref().map(|url| parse(url.expose()).ok_or("`url` must be an http or https URL"));
        let url = url.transpose()?;
        if settings.health_check.as_ref().is_some_and(|path| !path.starts_with('/')) {
            return Err("`health_check` must be a path, such as \"/healthz\"".into());
        }
        let mut client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        if url.as_ref().is_none_or(|url| url.scheme() == "http") {
            client = client.tls_certs_only([]);
        }
        let secret = |name| settings.variable(name).unwrap_or_default().to_owned();
        let fc_headers = vec![
            ("x-fc-function-name", function.name.clone()),
            ("x-fc-function-handler", function.handler.clone()),
            ("x-fc-function-initializer", settings.initializer.clone().unwrap_or_default()),
            ("x-fc-function-memory", function.memory.to_string()),
            ("x-fc-function-timeout", function.timeout.to_string()),
            ("x-fc-service-name", function.service.clone()),
            ("x-fc-region", function.region.clone()),
            ("x-fc-account-id", function.account.clone()),
            ("x-fc-qualifier", "LATEST".to_owned()),
            ("x-fc-access-key-id", secret("ALIBABA_CLOUD_ACCESS_KEY_ID")),
            ("x-fc-access-key-secret", secret("ALIBABA_CLOUD_ACCESS_KEY_SECRET")),
            ("x-fc-security-token", secret("ALIBABA_CLOUD_SECURITY_TOKEN")),
        ];
        Ok(Self {
            // A server may close an idle connection just as a call is sent, and a call is not safe to repeat.
            client: client
                .pool_idle_timeout(Duration::from_secs(1))
                .build()
                .map_err(|error| causes(&error))?,
            place: match (url, &settings.command) {
                (Some(url), None) => Place::Elsewhere(Server { url, ready: OnceCell::new() }),
                (url, _) => Place::Started { pool: Pool::new(settings), program, url },
            },
            health_check: settings.health_check.clone(),
            fc_headers: (settings.style() == Style::Fc).then_some(fc_headers),
            has_initializer: settings.initializer.is_some(),
            has_pre_stop: settings.pre_stop.is_some(),
            limits: *limits,
        })
    }

    fn control(&self, method: Method, server: &Server, path: &str, request_id: &str) -> RequestBuilder {
        let url = server.url.join(path).unwrap_or_else(|_| server.url.clone());
        let request = self.client.request(method, url).header("x-fc-control-path", path);
        let request =
            request.header("x-fc-request-id", request_id).header(CONTENT_TYPE, "application/octet-stream");
        self.fc_headers.iter().flatten().fold(request, |request, (name, value)| request.header(*name, value))
    }

    async fn check_health(&self, server: &Server) -> Result<(), Fault> {
        let Some(url) = self.health_check.as_ref().and_then(|path| server.url.join(path).ok()) else {
            return Ok(());
        };
        let checked = self.exchange(self.client.get(url).timeout(HEALTH_LIMIT)).await;
        checked
            .map(drop)
            .map_err(|fault| Fault::passing(format!("The health check failed. {}", fault.reason)))
    }

    async fn wait_until_up(&self, server: &Server) -> Result<(), Fault> {
        let address = format!(
            "{}:{}",
            server.url.host_str().unwrap_or_default(),
            server.url.port_or_known_default().unwrap_or(0)
        );
        let poll = async {
            while TcpStream::connect(&address).await.is_err() || self.check_health(server).await.is_err() {
                tokio::time::sleep(START_POLL).await;
            }
        };
        let late = |_| format!("The handler was not healthy at {address} within {START_LIMIT:?}").into();
        tokio::time::timeout(START_LIMIT, poll).await.map_err(late)
    }

    /// Waits for a new server and initializes it, or checks the health of one that is in use.
    async fn prepare(&self, server: &Server, request_id: &str) -> Result<(), Fault> {
        if server.ready.initialized() {
            return self.check_health(server).await;
        }
        let first_use = || async {
            match self.place {
                Place::Elsewhere(_) => self.check_health(server).await?,
                Place::Started { .. } => self.wait_until_up(server).await?,
            }
            if self.has_initializer {
                let initialized =
                    self.exchange(self.control(Method::POST, server, "/initialize", request_id)).await;
                initialized.map_err(|fault| Fault {
                    reason: format!("The initializer failed. {}", fault.reason),
                    ..fault
                })?;
            }
            Ok(())
        };
        server.ready.get_or_try_init(first_use).await.copied()
    }

    async fn call(&self, server: &Server, invocation: &Invocation<'_>) -> Result<Value, Fault> {
        self.prepare(server, invocation.request_id).await?;
        if let Payload::Text(event) = &invocation.event {
            let request = self.control(Method::POST, server, "/invoke", invocation.request_id);
            return self.exchange(request.body(event.clone())).await.map(|_| Value::Null);
        }
        let request = self.client.post(server.url.clone()).json(&invocation.event);
        let request = invocation
            .traceparent
            .iter()
            .fold(request, |request, trace| request.header("traceparent", *trace));
        Ok(result::parse(&self.exchange(request).await?, &self.limits)?)
    }

    async fn exchange(&self, request: RequestBuilder) -> Result<Vec<u8>, Fault> {
        let unreachable = |error: reqwest::Error| Fault {
            retry: !error.is_builder(),
            reason: format!("The handler did not answer: {}", causes(&error.without_url())),
        };
        let mut response = request.send().await.map_err(unreachable)?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend(chunk);
            if body.len() > self.limits.handler_output {
                return Err(result::too_large(&self.limits).into());
            }
        }
        let fc_status =
            response.headers().get("x-fc-status").and_then(|status| status.to_str().ok()?.parse().ok());
        match fc_status.unwrap_or(response.status().as_u16()) {
            200..300 => Ok(body),
            status => Err(Fault {
                reason: format!(
                    "The handler answered {status}: {}",
                    String::from_utf8_lossy(&body[..body.len().min(1000)])
                ),
                retry: matches!(status, 429 | 502..=504),
            }),
        }
    }
}

#[async_trait]
impl Runtime for Http {
    async fn invoke(&self, invocation: Invocation<'_>, transcript: &Transcript) -> Result<Value, Fault> {
        let (pool, program, url) = match &self.place {
            Place::Elsewhere(server) => return self.call(server, &invocation).await,
            Place::Started { pool, program, url } => (pool, program, url),
        };
        let process = pool.book(&invocation, transcript, || Instance::start(program, url.as_ref())).await?;
        let result = tokio::select! {
            result = self.call(&process.server, &invocation) => result,
            how = process.resident.ended() => return Err(process.lost(&how, transcript)),
        };
        if result.as_ref().is_err_and(|fault| fault.retry) {
            // A broken connection is often the first sign of a crash, whose own words say more.
            if let Ok(how) = tokio::time::timeout(Duration::from_millis(500), process.resident.ended()).await
            {
                return Err(process.lost(&how, transcript));
            }
        } else if process.server.ready.initialized() {
            process.finish();
        }
        result
    }

    async fn shutdown(&self) {
        let Place::Started { pool, .. } = &self.place else { return };
        let pre_stop = |process: Arc<Instance>| async move {
            let request =
                self.control(Method::GET, &process.server, "/pre-stop", "preStop").timeout(STOP_GRACE);
            if let Err(fault) = self.exchange(request).await {
                tracing::warn!(reason = fault.reason, "a handler's PreStop failed");
            }
            process.resident.stop(Duration::ZERO).await;
        };
        futures::future::join_all(pool.take_all().into_iter().filter(|_| self.has_pre_stop).map(pre_stop))
            .await;
    }
}

fn causes(error: &dyn Error) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(": ")
}
