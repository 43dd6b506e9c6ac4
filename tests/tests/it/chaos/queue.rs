//! The queue of a run: its server, the fleet's settings for it, and an outside publisher.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use stackhand_protocol::Timestamp;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::workload::{Handler, TIMEOUT};
use crate::support::{Broker, PrivateServer, Sandbox, eventually, free_port, http, peer_path, repository};

/// The one queue of an emulator.
const NAME: &str = Handler::Rust.queue();
const VISIBILITY_SECONDS: &str = "5";

#[derive(Debug, Clone, Copy)]
pub(super) enum Transport {
    RabbitMq,
    /// On ministack.
    Sqs,
    /// On our double.
    Mns,
}

pub(super) enum QueueServer {
    RabbitMq(PrivateServer),
    /// It keeps its messages in memory, so it cannot be restarted.
    Emulator {
        _process: Child,
    },
}

impl QueueServer {
    /// Also returns its port.
    pub(super) async fn start(transport: Transport, sandbox: &Sandbox) -> (u16, Self) {
        match transport {
            Transport::RabbitMq => {
                let server = PrivateServer::rabbitmq("").await;
                (server.port, Self::RabbitMq(server))
            }
            Transport::Sqs => start_ministack(sandbox).await,
            Transport::Mns => start_mns_double().await,
        }
    }
}

/// It reaches the server directly, as a cloud would, and not through the fleet's proxies.
pub(super) struct Queue {
    transport: Transport,
    nodes: Vec<SocketAddr>,
    /// Counts connections, so that each goes to the next node.
    turn: AtomicUsize,
    /// By the queue's name.
    brokers: Mutex<HashMap<&'static str, Arc<Broker>>>,
}

/// A request on its way to a queue.
pub(super) struct Message<'a> {
    pub(super) queue: &'static str,
    pub(super) request: &'a Value,
    pub(super) sent_at: SystemTime,
    /// In place of the one that workers assume. Only RabbitMQ carries it.
    pub(super) deadline: Option<SystemTime>,
}

impl Queue {
    pub(super) fn at(transport: Transport, nodes: Vec<SocketAddr>) -> Self {
        Self { transport, nodes, turn: 0.into(), brokers: Mutex::default() }
    }

    /// SQS and MNS stamp each copy as it arrives.
    pub(super) fn keeps_time_of_sending(&self) -> bool {
        matches!(self.transport, Transport::RabbitMq)
    }

    pub(super) fn token(&self, name: &str) -> String {
        match self.transport {
            Transport::RabbitMq => format!("queue:{name}"),
            Transport::Sqs => format!("arn:aws:sqs:us-east-1:000000000000:{name}"),
            Transport::Mns => format!("acs:mns:cn-hangzhou:1234567890:queues/{name}"),
        }
    }

    /// The section of a configuration that reaches the server at `nodes`.
    pub(super) fn config(&self, nodes: &[SocketAddr]) -> String {
        let (first, urls) = (nodes[0], nodes.iter().copied().map(amqp_url).collect::<Vec<_>>());
        match self.transport {
            Transport::RabbitMq => format!("[amqp]\nurl = '{}'\n", urls.join(",")),
            Transport::Sqs => format!("[aws]\nendpoint = 'http://{first}'\n"),
            Transport::Mns => format!(
                "[alibaba]\naccess_key_id = 'test'\naccess_key_secret = 'test'\nmns_endpoint = 'http://{first}'\n"
            ),
        }
    }

    /// Returns once the server has confirmed the message. A try that failed may have arrived as well.
    pub(super) async fn publish(&self, message: &Message<'_>) {
        let give_up = Instant::now() + TIMEOUT;
        while timeout(Duration::from_secs(20), self.try_publish(message)).await != Ok(Some(())) {
            assert!(Instant::now() < give_up, "the queue takes no messages");
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn try_publish(&self, message: &Message<'_>) -> Option<()> {
        let (port, name, body) = (self.nodes[0].port(), message.queue, message.request.to_string());
        match self.transport {
            Transport::RabbitMq => self.try_amqp(message, &body).await,
            Transport::Sqs => {
                let url = format!("http://127.0.0.1:{port}/000000000000/{name}");
                call_sqs(port, "SendMessage", json!({"QueueUrl": url, "MessageBody": body})).await
            }
            Transport::Mns => {
                let post = http().post(format!("http://127.0.0.1:{port}/_double/queues/{name}"));
                post.body(body).send().await.ok()?.error_for_status().ok().map(drop)
            }
        }
    }

    async fn try_amqp(&self, message: &Message<'_>, body: &str) -> Option<()> {
        let broker = match self.brokers.lock().await.entry(message.queue) {
            Entry::Occupied(open) => open.get().clone(),
            Entry::Vacant(none) => {
                let node = self.nodes[self.turn.fetch_add(1, Ordering::Relaxed) % self.nodes.len()];
                none.insert(Broker::try_connect(&amqp_url(node), message.queue).await.ok()?.into()).clone()
            }
        };
        let times = [("stackhand-sent-at", Some(message.sent_at)), ("stackhand-deadline", message.deadline)];
        let header = |(name, time): (_, Option<SystemTime>)| {
            Some((name, Timestamp::from(time?).as_millis().to_string()))
        };
        let headers: Vec<_> = times.into_iter().filter_map(header).collect();
        // A node that is cut off from its peers never confirms.
        if timeout(Duration::from_secs(5), broker.publish_bytes(body.as_bytes(), &headers)).await
            == Ok(Ok(()))
        {
            return Some(());
        }
        self.brokers.lock().await.retain(|_, open| !Arc::ptr_eq(open, &broker));
        None
    }
}

pub(super) fn amqp_url(node: SocketAddr) -> String {
    format!("amqp://{node}/%2f")
}

async fn start_ministack(sandbox: &Sandbox) -> (u16, QueueServer) {
    let port = free_port();
    let mut command = Command::new(peer_path("venv/bin/ministack"));
    command.current_dir(sandbox.path("")).env("TMPDIR", sandbox.path(""));
    command.env("GATEWAY_PORT", port.to_string()).env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"));
    command.envs([("BIND_HOST", "127.0.0.1"), ("MINISTACK_HOST", "127.0.0.1")]);
    // Else it opens more ports, and removes Docker containers that it takes for its own.
    command.envs([("IOT_MTLS_ENABLED", "0"), ("SFTP_ENABLED", "0"), ("DOCKER_HOST", "unix:///absent")]);
    command.stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    let process = command.spawn().expect("ministack is not installed; run `make test`");
    let queue = json!({"QueueName": NAME, "Attributes": {"VisibilityTimeout": VISIBILITY_SECONDS}});
    eventually("ministack", async || call_sqs(port, "CreateQueue", queue.clone()).await).await;
    (port, QueueServer::Emulator { _process: process })
}

async fn call_sqs(port: u16, action: &str, input: Value) -> Option<()> {
    let request = (http().post(format!("http://127.0.0.1:{port}/")))
        .header("content-type", "application/x-amz-json-1.0")
        .header("x-amz-target", format!("AmazonSQS.{action}"));
    request.body(input.to_string()).send().await.ok()?.error_for_status().ok().map(drop)
}

async fn start_mns_double() -> (u16, QueueServer) {
    let mut process = Command::new(peer_path("venv/bin/python"))
        .arg(repository("tests/doubles/mns_server.py"))
        .args(["--access-key-id", "test", "--access-key-secret", "test"])
        .args(["--queue", &format!("{NAME}:{VISIBILITY_SECONDS}")])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .expect("Python is not installed; run `make test`");
    let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
    let url: url::Url = line.expect("the double ended before it listened").parse().unwrap();
    (url.port().unwrap(), QueueServer::Emulator { _process: process })
}
