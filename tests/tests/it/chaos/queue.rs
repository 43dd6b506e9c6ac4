//! The queue of a run: its server, the fleet's settings for it, and an outside publisher.

use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use stackhand_protocol::Timestamp;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use crate::support::{Broker, PrivateServer, Sandbox, eventually, free_port, http, peer_path, repository};

const NAME: &str = "chaos";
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

/// It reaches the server directly, as a cloud would, and not through the fleet's proxies.
pub(super) struct Queue {
    transport: Transport,
    pub(super) port: u16,
    broker: Mutex<Option<Arc<Broker>>>,
}

impl Queue {
    pub(super) async fn start(transport: Transport, sandbox: &Sandbox) -> (Self, QueueServer) {
        let (port, server) = match transport {
            Transport::RabbitMq => {
                let server = PrivateServer::rabbitmq("").await;
                (server.port, QueueServer::RabbitMq(server))
            }
            Transport::Sqs => start_ministack(sandbox).await,
            Transport::Mns => start_mns_double().await,
        };
        (Self { transport, port, broker: Mutex::default() }, server)
    }

    pub(super) fn token(&self) -> String {
        match self.transport {
            Transport::RabbitMq => format!("queue:{NAME}"),
            Transport::Sqs => format!("arn:aws:sqs:us-east-1:000000000000:{NAME}"),
            Transport::Mns => format!("acs:mns:cn-hangzhou:1234567890:queues/{NAME}"),
        }
    }

    /// The section of a configuration that reaches the server through `port`.
    pub(super) fn config(&self, port: u16) -> String {
        match self.transport {
            Transport::RabbitMq => format!("[amqp]\nurl = '{}'\n", amqp_url(port)),
            Transport::Sqs => format!("[aws]\nendpoint = 'http://127.0.0.1:{port}'\n"),
            Transport::Mns => format!(
                "[alibaba]\naccess_key_id = 'test'\naccess_key_secret = 'test'\n\
                 mns_endpoint = 'http://127.0.0.1:{port}'\n"
            ),
        }
    }

    /// Returns once the server has confirmed the message. A try that failed may have arrived as well.
    pub(super) async fn publish(&self, request: &Value, sent_at: SystemTime) {
        let body = request.to_string();
        while timeout(Duration::from_secs(20), self.try_publish(&body, sent_at)).await != Ok(Some(())) {
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn try_publish(&self, body: &str, sent_at: SystemTime) -> Option<()> {
        let port = self.port;
        match self.transport {
            Transport::RabbitMq => self.try_amqp(body, sent_at).await,
            Transport::Sqs => {
                let url = format!("http://127.0.0.1:{port}/000000000000/{NAME}");
                call_sqs(port, "SendMessage", json!({"QueueUrl": url, "MessageBody": body})).await
            }
            Transport::Mns => {
                let post = http().post(format!("http://127.0.0.1:{port}/_double/queues/{NAME}"));
                post.body(body.to_owned()).send().await.ok()?.error_for_status().ok().map(drop)
            }
        }
    }

    async fn try_amqp(&self, body: &str, sent_at: SystemTime) -> Option<()> {
        let broker = match &mut *self.broker.lock().await {
            Some(broker) => broker.clone(),
            none => none.insert(Broker::try_connect(&amqp_url(self.port), NAME).await.ok()?.into()).clone(),
        };
        // SQS and MNS stamp a message themselves.
        let stamp = [("stackhand-sent-at", Timestamp::from(sent_at).as_millis().to_string())];
        let published = broker.publish_bytes(body.as_bytes(), &stamp).await.ok();
        if published.is_none() {
            self.broker.lock().await.take_if(|current| Arc::ptr_eq(current, &broker));
        }
        published
    }
}

fn amqp_url(port: u16) -> String {
    format!("amqp://127.0.0.1:{port}/%2f")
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
