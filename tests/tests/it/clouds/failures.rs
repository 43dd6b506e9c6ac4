//! A wrong credential, a missing queue and an oversized message: each is named, and nothing is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::http::StatusCode;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::serve;
use super::site::{Cloud, SECRET, Site, on_both_clouds};
use crate::support::{Engine, Process, Sandbox, assert_has, eventually, http, until};

on_both_clouds! {
    a_wrong_credential_is_named_and_the_request_waits_for_a_right_one
    a_missing_queue_is_named_and_served_once_it_exists
    an_oversized_request_fails_alone
    a_request_over_the_workers_limit_is_answered_and_kept
}

/// A relay that counts the HTTP requests which pass through it.
struct Meter {
    url: String,
    calls: Arc<AtomicUsize>,
}

impl Meter {
    async fn before(server: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let meter = Self { url: format!("http://{}", listener.local_addr().unwrap()), calls: Arc::default() };
        let (server, calls) = (server.trim_start_matches("http://").to_owned(), meter.calls.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(Self::relay(client, TcpStream::connect(&server).await.unwrap(), calls.clone()));
            }
        });
        meter
    }

    async fn relay(mut client: TcpStream, mut server: TcpStream, calls: Arc<AtomicUsize>) {
        let ((mut asked, mut to_client), (mut answered, mut to_server)) = (client.split(), server.split());
        let ask = async {
            let mut buffer = vec![0; 65_536];
            while let Ok(size @ 1..) = asked.read(&mut buffer).await
                && to_server.write_all(&buffer[..size]).await.is_ok()
            {
                calls.fetch_add(
                    String::from_utf8_lossy(&buffer[..size]).matches(" HTTP/1.1\r\n").count(),
                    Relaxed,
                );
            }
        };
        tokio::select! {
            () = ask => {}
            _ = tokio::io::copy(&mut answered, &mut to_client) => {}
        }
    }

    /// Watches a worker that cannot work.
    async fn assert_backs_off(&self, worker: &Process) {
        let before = self.calls.load(Relaxed);
        for _ in 0..30 {
            assert_eq!(worker.readiness().await["Ready"], false);
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let calls = self.calls.load(Relaxed);
        assert!(before > 0 && calls - before < 15, "{before} calls, then {calls}");
        assert_eq!(worker.log().matches("cannot take messages").count(), 1);
        assert_eq!(worker.metric("stackhand_queue_connected").await, 0.0);
        assert!(!worker.metrics().await.contains("stackhand_queue_messages{"));
    }
}

async fn obstacle(worker: &Process) -> String {
    eventually("the worker to fail", async || {
        Some(worker.readiness().await["Obstacles"].to_string()).filter(|text| !text.contains(" yet"))
    })
    .await
}

/// The reason for which a dispatcher fails an operation, long before its deadline.
async fn refusal(dispatcher: &Process, token: &str, text: &str) -> String {
    let changes = json!({"ServiceToken": token, "Timeout": 3600, "ResourceProperties": {"Text": text}});
    let operation = dispatcher.api().run(changes).await;
    assert_eq!(operation["Status"], "FAILED");
    operation["Reason"].as_str().unwrap().to_owned()
}

async fn a_wrong_credential_is_named_and_the_request_waits_for_a_right_one(site: Site) {
    let (engine, sandbox) = (Engine::start().await, Sandbox::new());
    let (server, cause) = match site.cloud {
        // ministack takes any key, so this gives SQS's answer to a wrong one.
        Cloud::Aws(_) => {
            let fault = r#"{"__type": "com.amazon.coral.service#UnrecognizedClientException"}"#;
            (serve(async move || (StatusCode::FORBIDDEN, fault)).await, "refused the credentials")
        }
        Cloud::Alibaba { .. } => (site.url.clone(), "check the access key secret"),
    };
    let meter = Meter::before(&server).await;
    let wrong = site.section_at(&meter.url).replace(SECRET, &format!("{SECRET}-mistyped"));
    let (request, config) = (site.request(&engine, json!({})), site.worker_config(&engine.url, ""));
    site.send(&site.topic, &request).await;

    let worker = sandbox.spawn("worker", &config.replace(&site.section(), &wrong)).await;
    let named = obstacle(&worker).await;
    assert!(named.contains(&site.queue) && named.contains(cause), "{named}");
    meter.assert_backs_off(&worker).await;
    let dispatcher = sandbox.start("dispatcher", &wrong).await;
    assert_has(refusal(&dispatcher, &site.queue, "").await, cause);
    assert!(!(worker.log() + &dispatcher.log() + &named).contains(SECRET));

    let _mended = sandbox.start("worker", &config).await;
    assert_eq!(engine.reply(&request).await["Status"], "SUCCESS");
}

async fn a_missing_queue_is_named_and_served_once_it_exists(mut site: Site) {
    let (engine, sandbox, meter) = (Engine::start().await, Sandbox::new(), Meter::before(&site.url).await);
    site.queue += "-late";
    let config = site.worker_config(&engine.url, "").replace(&site.section(), &site.section_at(&meter.url));
    let worker = sandbox.spawn("worker", &config).await;
    let dispatcher = sandbox.start("dispatcher", &site.section()).await;
    let topic = format!("{}-absent", site.topic);
    for (token, said) in [
        (&site.queue, obstacle(&worker).await),
        (&site.queue, refusal(&dispatcher, &site.queue, "").await),
        (&topic, refusal(&dispatcher, &topic, "").await),
    ] {
        assert!(said.contains(token) && (said.contains("not exist") || said.contains("NotExist")), "{said}");
    }
    meter.assert_backs_off(&worker).await;

    site.create_queue(&site.queue).await;
    let request = site.request(&engine, json!({}));
    site.send(&site.queue, &request).await;
    assert_eq!(engine.reply(&request).await["Status"], "SUCCESS");
    worker.until_ready().await;
}

async fn an_oversized_request_fails_alone(site: Site) {
    let sandbox = Sandbox::new();
    let dispatcher = sandbox.start("dispatcher", &(site.section() + "[limits]\nrequest_size = '2MiB'")).await;
    let _worker = sandbox.start("worker", &site.worker_config(&dispatcher.url, "")).await;
    let (api, text) =
        (dispatcher.api(), "x".repeat(if let Cloud::Aws(_) = site.cloud { 1 << 20 } else { 1 << 16 }));
    for token in [&site.queue, &site.topic] {
        let (reason, neighbour) =
            tokio::join!(refusal(&dispatcher, token, &text), api.run(json!({"ServiceToken": token})));
        assert!(reason.contains(token) && reason.contains(&text.len().to_string()), "{reason}");
        assert_eq!(neighbour["Status"], "SUCCESS");
    }
}

async fn a_request_over_the_workers_limit_is_answered_and_kept(site: Site) {
    let (engine, sandbox) = (Engine::start().await, Sandbox::new());
    let config = site.worker_config(&engine.url, "") + "[limits]\nrequest_size = '4KiB'";
    let _worker = sandbox.start("worker", &config).await;
    let request = site.request(&engine, json!({"Text": "x".repeat(5000)}));
    site.send(&site.topic, &request).await;

    assert_has(&engine.reply(&request).await["Reason"], "limits.request_size");
    site.until_empty().await;
    assert_eq!(site.count(&site.dead_letters).await, 1);
}

#[tokio::test]
async fn a_worker_that_may_see_its_queue_but_not_read_it_is_never_ready() {
    let (site, engine, sandbox) = (Site::alibaba().await, Engine::start().await, Sandbox::new());
    let deny = async |count: u32| {
        let path = format!("_double/faults/BatchReceiveMessage?count={count}&status=403&code=AccessDenied");
        http().put(format!("{}/{path}", site.url)).send().await.unwrap().error_for_status().unwrap();
    };
    deny(1000).await;
    let worker = sandbox.spawn("worker", &site.worker_config(&engine.url, "")).await;
    until("the refusal", async || worker.log().contains("AccessDenied")).await;
    for _ in 0..150 {
        assert_has(&worker.readiness().await["Obstacles"], "check the RAM policy");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    deny(0).await;
    worker.until_ready().await;
}
