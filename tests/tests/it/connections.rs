//! Clients that connect and then stall.

use futures::future::join_all;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::{PATIENCE, Sandbox, merged};

#[tokio::test]
async fn silent_idle_and_half_sent_connections_are_closed_while_a_long_poll_goes_on() {
    let sandbox = Sandbox::new();
    let dev = sandbox.start("dev", "").await;
    let address = dev.url.trim_start_matches("http://");
    let head =
        format!("POST /v1/operations HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n");
    let stall = async |sent: String| {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(sent.as_bytes()).await.unwrap();
        let closed = timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await;
        assert!(closed.is_ok(), "the connection stays open after {sent:?}");
    };
    let stalls = [
        String::new(),
        head.clone(),
        format!("{head}Content-Length: 100\r\n\r\n{{\"Service"),
        format!("GET /healthz HTTP/1.1\r\nHost: {address}\r\n\r\n"),
    ];
    let (api, gated) =
        (dev.api(), merged(json!({"Timeout": 600}), json!({"ResourceProperties": sandbox.gated()})));
    let path = format!("/v1/operations/{}?wait=120s", api.submit(gated).await);
    let stalled = async {
        join_all(stalls.map(stall)).await;
        sandbox.open_gate();
    };
    assert_eq!(tokio::join!(api.get(&path), stalled).0["Status"], "SUCCESS");
}
