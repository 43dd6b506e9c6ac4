//! An HTTP server that keeps what it is sent.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::response::Response;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

#[derive(Debug, Clone, serde::Serialize)]
pub(crate) struct Call {
    pub(crate) method: String,
    pub(crate) target: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

pub(crate) struct Endpoint {
    pub(crate) url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    _server: AbortOnDropHandle<()>,
}

impl Endpoint {
    /// `answer` gives the response, or `None` to keep the caller waiting.
    pub(crate) async fn start(answer: fn(&Call) -> Option<Response>) -> Self {
        let calls = Arc::<Mutex<Vec<Call>>>::default();
        let seen = calls.clone();
        let app = axum::Router::new().fallback(async move |request: Request| {
            let (head, body) = request.into_parts();
            let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
            let headers =
                head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            let call = Call {
                method: head.method.to_string(),
                target: head.uri.to_string(),
                headers: headers.collect(),
                body: String::from_utf8(body.into()).unwrap(),
            };
            seen.lock().unwrap().push(call.clone());
            match answer(&call) {
                Some(response) => response,
                None => std::future::pending().await,
            }
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { url, calls, _server: AbortOnDropHandle::new(server) }
    }

    pub(crate) fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }
}

/// The URL of a port that refuses connections for as long as the socket is kept.
pub(crate) fn closed_port() -> (tokio::net::TcpSocket, String) {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}
