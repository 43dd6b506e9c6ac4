//! Serves HTTP, and hangs up on clients that stall.

use std::io;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::serve::Listener;
use futures::StreamExt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// For the head of a request, which also ends an idle connection, and again for the start of its body.
const PATIENCE: Duration = Duration::from_secs(30);
/// A large body has a second more for each of this many bytes.
const SLOWEST_BYTES_A_SECOND: f64 = 16_384.0;

/// Returns once `stop` is cancelled and the requests under way are answered.
pub(crate) async fn serve(mut listener: TcpListener, routes: Router, stop: CancellationToken) {
    let service = TowerToHyperService::new(routes.layer(axum::middleware::map_request(limit_body_time)));
    let connections = TaskTracker::new();
    // This `accept` retries failures by itself.
    while let Some((stream, _)) = stop.run_until_cancelled(Listener::accept(&mut listener)).await {
        let _ = stream.set_nodelay(true);
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
        let (connection, stop) = (http.serve_connection(TokioIo::new(stream), service.clone()), stop.clone());
        connections.spawn(async move {
            let mut connection = pin!(connection);
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        });
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn limit_body_time(request: Request) -> Request {
    if request.body().is_end_stream() {
        return request;
    }
    request.map(|body| {
        let chunks = futures::stream::try_unfold(
            (body.into_data_stream(), Instant::now() + PATIENCE),
            async |(mut chunks, due)| {
                let late =
                    |_| axum::Error::new(io::Error::new(io::ErrorKind::TimedOut, "the body came too slowly"));
                let Some(chunk) = timeout_at(due, chunks.next()).await.map_err(late)?.transpose()? else {
                    return Ok(None);
                };
                let earned = Duration::from_secs_f64(chunk.len() as f64 / SLOWEST_BYTES_A_SECOND);
                Ok::<_, axum::Error>(Some((chunk, (chunks, due + earned))))
            },
        );
        Body::from_stream(chunks)
    })
}
