//! The small HTTP servers that only a worker's own handlers talk to.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::serve::Listener;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

fn failed(error: io::Error) -> String {
    format!("Cannot listen on loopback: {error}")
}

/// Takes a free port. It needs no runtime, so a configuration can be checked without one.
pub(crate) fn bind() -> Result<(std::net::TcpListener, SocketAddr), String> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    Ok((listener, address))
}

pub(crate) fn listen(listener: std::net::TcpListener) -> Result<TcpListener, String> {
    listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)).map_err(failed)
}

pub(crate) fn serve(listener: impl Listener<Addr = SocketAddr>, routes: Router) -> AbortOnDropHandle<()> {
    // `serve` outlives every error.
    AbortOnDropHandle::new(tokio::spawn(async move { drop(axum::serve(listener, routes).await) }))
}
