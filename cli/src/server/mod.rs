//! Listens, and serves health, readiness and metrics.

mod connections;

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Json, Router};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use stackhand_dispatcher::Dispatcher;
use stackhand_worker::WorkerHandle;
use tokio::net::{TcpListener, TcpSocket};

pub(crate) use self::connections::serve;
use crate::telemetry::ledger_gauge;

/// Whatever runs in this process.
#[derive(Clone)]
pub(crate) struct Probes {
    pub(crate) dispatcher: Option<Dispatcher>,
    pub(crate) worker: Option<WorkerHandle>,
}

/// `setting` names the address in the error.
pub(crate) fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener> {
    const BACKLOG: u32 = 4096;
    allow_many_connections();
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address} ({setting})"))
}

/// Each caller who waits holds a connection, and the usual soft limit is 1,024 files.
fn allow_many_connections() {
    const WANTED: u64 = 65_536;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    if current.is_some_and(|current| current < WANTED) {
        let _ = setrlimit(
            Resource::Nofile,
            Rlimit { current: Some(maximum.unwrap_or(WANTED).min(WANTED)), maximum },
        );
    }
}

impl Probes {
    pub(crate) fn routes(&self) -> Router {
        Router::new()
            .route("/healthz", get(async || Json(json!({"Alive": true}))))
            .route("/readyz", get(ready))
            .route("/metrics", get(metrics))
            .with_state(self.clone())
    }
}

async fn ready(State(probes): State<Probes>) -> impl IntoResponse {
    let dispatcher = probes.dispatcher.iter().flat_map(Dispatcher::obstacles);
    let mut obstacles: Vec<_> =
        dispatcher.chain(probes.worker.iter().flat_map(WorkerHandle::obstacles)).collect();
    obstacles.dedup();
    let status = if obstacles.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({"Ready": obstacles.is_empty(), "Obstacles": obstacles})))
}

async fn metrics(State(probes): State<Probes>) -> impl IntoResponse {
    if let Some(worker) = &probes.worker {
        worker.measure().await;
        ledger_gauge::measure(worker.ledger(), worker.queues()).await;
    } else if let Some(dispatcher) = &probes.dispatcher {
        ledger_gauge::measure(dispatcher.store().ledger(), &[]).await;
    }
    let text = prometheus::TextEncoder::new().encode_to_string(&prometheus::gather());
    text.map(|text| ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}
