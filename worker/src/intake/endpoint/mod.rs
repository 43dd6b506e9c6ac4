//! A worker as the endpoint of a ROS web token.

mod guard;
mod inline;
mod refusal;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::header::{ALLOW, CONTENT_TYPE};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use prometheus::{IntCounterVec, register_int_counter_vec};
use stackhand_protocol::{Incoming, Object, Request, ResponseUrl, ResponseUrls, Timestamp};
use stackhand_store::Store;
use stackhand_transport::{Attributes, Error, Message, Publisher, Transports};
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span};

use self::guard::Guard;
use self::inline::SYNC_LIMIT;
use self::refusal::Refusal;
use super::Intake;
use crate::lifecycle::request_span;
use crate::reply::SYNC_CALLER;
use crate::settings;

/// After the moment at which any worker may fail a `sync` request, and before the caller gives up.
const CALL_LIMIT: Duration = Duration::from_millis(9800);

static CALLS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Calls to this worker's web endpoints.";
    register_int_counter_vec!("stackhand_endpoint_calls_total", help, &["result"]).expect("the name is free")
});

/// Checks `worker.endpoint`, and gives the routes to serve on `worker.listen`.
pub(crate) fn routes(
    intake: &Arc<Intake>,
    transports: &Transports,
    store: Option<&Store>,
) -> Result<Router, String> {
    let mut by_path = HashMap::new();
    for (index, settings) in intake.settings.endpoints.iter().enumerate() {
        let in_block = |why| format!("worker.endpoint[{index}]: {why}");
        let endpoint = Endpoint::new(settings, intake, transports, store).map_err(in_block)?;
        if by_path.insert(endpoint.guard.url.path().to_owned(), endpoint).is_some() {
            return Err(in_block("an earlier endpoint has the same path; give each its own".into()));
        }
    }
    if by_path.is_empty() {
        return Ok(Router::new());
    }
    for result in ["accepted", "answered"].into_iter().chain(Refusal::CODES) {
        CALLS.with_label_values(&[result]);
    }
    // A route would read some characters of a path as a pattern.
    let by_path = Arc::new(by_path);
    Ok(Router::new().fallback(async move |method: Method, uri: Uri, headers: HeaderMap, body: Body| {
        match by_path.get(uri.path()) {
            Some(endpoint) if method == Method::POST => endpoint.serve(&headers, body).await,
            Some(_) => (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "POST")]).into_response(),
            None => StatusCode::NOT_FOUND.into_response(),
        }
    }))
}

struct Endpoint {
    intake: Arc<Intake>,
    store: Option<Store>,
    transports: Transports,
    guard: Guard,
    is_sync: bool,
    /// Its place in `worker.queues`.
    queue: usize,
}

impl Endpoint {
    fn new(
        settings: &settings::Endpoint,
        intake: &Arc<Intake>,
        transports: &Transports,
        store: Option<&Store>,
    ) -> Result<Self, String> {
        Ok(Self {
            is_sync: settings.web()?.sync,
            guard: Guard::new(settings, &intake.settings)?,
            queue: settings.queue_index(&intake.settings)?,
            intake: intake.clone(),
            store: store.cloned(),
            transports: transports.clone(),
        })
    }

    async fn serve(&self, headers: &HeaderMap, body: Body) -> Response {
        let mut span = Span::none();
        let late = |_| Refusal::Unavailable("the request was not queued or answered within 10 s".into());
        match timeout(CALL_LIMIT, self.take(headers, body, &mut span)).await.map_err(late).flatten() {
            Ok(body) => {
                CALLS.with_label_values(&[if self.is_sync { "answered" } else { "accepted" }]).inc();
                ([(CONTENT_TYPE, "application/json")], body).into_response()
            }
            Err(refusal) => {
                CALLS.with_label_values(&[refusal.code()]).inc();
                span.in_scope(|| tracing::warn!(why = %refusal, "a call to a web endpoint was refused"));
                refusal.into_response()
            }
        }
    }

    /// Sets `span` once the request's id can be trusted.
    async fn take(&self, headers: &HeaderMap, body: Body, span: &mut Span) -> Result<Vec<u8>, Refusal> {
        let began = Instant::now();
        let incoming = self.read(self.authenticate(headers, body).await?)?;
        *span = request_span(&incoming.request.subject().request_id);
        let mut attributes = Attributes { sent_at: Some(Timestamp::now()), ..Attributes::default() };
        for (name, value) in headers {
            attributes.read(name.as_str(), value.to_str().unwrap_or_default());
        }
        if self.is_sync {
            let time_left = SYNC_LIMIT.saturating_sub(began.elapsed());
            let answer = self.answer(incoming, attributes, time_left);
            return answer.instrument(span.clone()).await;
        }
        self.enqueue(incoming, attributes).await?;
        Ok(b"{}".to_vec())
    }

    async fn authenticate(&self, headers: &HeaderMap, body: Body) -> Result<Object, Refusal> {
        self.guard.check_headers(headers)?;
        let limits = &self.intake.scheduler.limits;
        // The other way to fail is that the caller has gone.
        let json = to_bytes(body, limits.request_size).await;
        let json = json.map_err(|_| Refusal::TooLarge(limits.request_size))?;
        let mut fields =
            Request::parse_fields(&json, limits).map_err(|error| Refusal::Invalid(error.to_string()))?;
        self.guard.check_signature(&mut fields)?;
        Ok(fields)
    }

    fn read(&self, mut fields: Object) -> Result<Incoming, Refusal> {
        let url = fields.get(ResponseUrls::PUBLIC_FIELD).and_then(|url| url.as_str());
        if self.is_sync && url.is_none_or(|url| ResponseUrl::parse(url).is_err()) {
            fields.insert(ResponseUrls::PUBLIC_FIELD.to_owned(), SYNC_CALLER.as_str().into());
        }
        let json = serde_json::Value::Object(fields).to_string();
        let dialect = self.intake.settings.queues[self.queue].dialect;
        Incoming::parse(json.as_bytes(), dialect, &self.intake.scheduler.limits)
            .map_err(|unreadable| Refusal::Invalid(unreadable.error.to_string()))
    }

    async fn enqueue(
        &self,
        Incoming { request, urls }: Incoming,
        attributes: Attributes,
    ) -> Result<(), Refusal> {
        let (settings, draining) = (&self.intake.settings, &self.intake.scheduler.lifecycle.draining);
        // Once accepted, it could only become a dead letter while its stack waits.
        self.intake.choose_url(urls.clone()).map_err(Refusal::Invalid)?;

        let entry = &settings.queues[self.queue];
        // A queue that is pinned to a topic takes nothing that was sent straight to it.
        let target = entry.topic.as_ref().filter(|_| entry.pinned_topic().is_some()).unwrap_or(&entry.queue);
        if draining.is_cancelled() && self.transports.is_embedded(target) {
            return Err(Refusal::stopping());
        }
        let message = Message {
            body: request.to_message(&urls).into(),
            attributes,
            subject: Some(request.subject().clone()),
            http_config: None,
        };
        match self.transports.publish(target, &message).await {
            Ok(_) => Ok(()),
            Err(Error::Unavailable(why)) => Err(Refusal::Unavailable(why)),
            Err(Error::Refused(why)) => Err(Refusal::NotQueued(why)),
        }
    }
}
