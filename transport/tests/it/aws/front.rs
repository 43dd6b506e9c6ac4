//! An endpoint that records calls, and passes them on to an emulator unless told to answer otherwise.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::Value;
use tokio::net::TcpListener;

#[derive(Clone)]
pub(super) struct Call {
    /// Empty unless the call is to SQS.
    pub(super) action: String,
    pub(super) path: String,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

type Rule = Box<dyn FnMut(&Call) -> Option<(u16, Value)> + Send>;

pub(super) struct Front {
    pub(super) endpoint: String,
    upstream: String,
    client: reqwest::Client,
    calls: Mutex<Vec<Call>>,
    rule: Mutex<Rule>,
}

impl Front {
    pub(super) async fn start(upstream: &str) -> Arc<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let front = Arc::new(Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            upstream: upstream.to_owned(),
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            calls: Mutex::default(),
            rule: Mutex::new(Box::new(|_| None)),
        });
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(serve).with_state(front.clone())).into_future(),
        );
        front
    }

    /// One that gives the same answer to everything.
    pub(super) async fn answering(status: u16, body: Value) -> Arc<Self> {
        let front = Self::start("").await;
        front.answer(move |_| Some((status, body.clone())));
        front
    }

    pub(super) fn answer(&self, rule: impl FnMut(&Call) -> Option<(u16, Value)> + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    pub(super) fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }
}

async fn serve(State(front): State<Arc<Front>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let target = headers.get("x-amz-target").map_or("", |target| target.to_str().unwrap());
    let call = Call { action: target.replace("AmazonSQS.", ""), path: uri.to_string(), headers, body };
    front.calls.lock().unwrap().push(call.clone());
    if let Some((status, body)) = front.rule.lock().unwrap()(&call) {
        return (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response();
    }
    let request = front.client.post(format!("{}{uri}", front.upstream)).headers(call.headers).body(call.body);
    let response = request.send().await.unwrap();
    let mut headers = response.headers().clone();
    headers.remove("transfer-encoding");
    (response.status(), headers, response.bytes().await.unwrap()).into_response()
}
