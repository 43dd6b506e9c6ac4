//! Starts and steers tests/doubles/mns_server.py.

use std::collections::BTreeMap;
use std::process::Stdio;

use reqwest::Method;
use stackhand_protocol::ServiceToken;
use stackhand_transport::{Subscription, Transports};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{KEY_ID, SECRET, settings_for, transports};
use crate::conformance::Site;
use crate::peers::python_program;
use crate::support::{subscription, token};

pub(super) fn queue(name: &str) -> ServiceToken {
    token(&format!("acs:mns:cn-hangzhou:1234567890:queues/{name}"))
}

pub(super) fn topic(name: &str) -> ServiceToken {
    token(&format!("acs:mns:cn-hangzhou:1234567890:/topics/{name}"))
}

pub(super) struct Double {
    pub(super) url: String,
    _process: Child,
}

impl Double {
    /// It has the queues `requests`, with a visibility of 2 s, `steady`, with 10 minutes, and `dead`.
    pub(super) async fn start(arguments: &[&str]) -> Self {
        let mut process = Command::new(python_program("python"))
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/doubles/mns_server.py"))
            .args(["--access-key-id", KEY_ID, "--access-key-secret", SECRET])
            .args(["--queue", "requests:2", "--queue", "steady:600", "--queue", "dead"])
            .args(arguments)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next_line().await.unwrap();
        Self { url: line.expect("the double ended before it listened"), _process: process }
    }

    pub(super) fn site(&self, name: &str) -> Site {
        Self::site_with(transports(settings_for(&self.url)), name)
    }

    pub(super) fn site_with(transports: Transports, name: &str) -> Site {
        Site {
            transports,
            subscription: Subscription {
                dead_letter_queue: Some(queue("dead")),
                ..subscription(queue(name))
            },
            target: queue(name),
            dead_letters: queue("dead"),
            nowhere: queue("missing"),
        }
    }

    pub(super) async fn control(&self, method: Method, path: &str, body: &str) -> reqwest::Response {
        let request = reqwest::Client::new().request(method, format!("{}/_double/{path}", self.url));
        request.body(body.to_owned()).send().await.unwrap().error_for_status().unwrap()
    }

    /// `how` is a query string with a count, and perhaps a status and a code.
    pub(super) async fn fail(&self, operation: &str, how: &str) {
        self.control(Method::PUT, &format!("faults/{operation}?{how}"), "").await;
    }

    pub(super) async fn calls(&self) -> BTreeMap<String, usize> {
        self.control(Method::GET, "calls", "").await.json().await.unwrap()
    }

    pub(super) async fn calls_of(&self, operation: &str) -> usize {
        self.calls().await.remove(operation).unwrap_or(0)
    }
}
