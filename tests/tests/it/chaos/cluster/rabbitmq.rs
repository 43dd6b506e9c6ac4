//! A RabbitMQ cluster of three nodes.

use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::network::{BROKERS, Host, partition};
use super::node::Node;
use crate::chaos::queue::amqp_url;
use crate::chaos::schedule::LEASE;
use crate::support::{Broker, Sandbox, until};

const PORT: u16 = 5672;
/// A queue of the run's own, which shows whether a node has a majority behind it.
const PROBE: &str = "probe";

pub(super) struct RabbitMq([Node; 3]);

impl RabbitMq {
    pub(super) async fn start(sandbox: &Sandbox) -> Self {
        let mut nodes = BROKERS.map(|host| Node::new(sandbox, host, PORT, ""));
        join_all(nodes.iter_mut().map(start)).await;
        Broker::connect(&url(BROKERS[0]), PROBE).await.declare().await;
        until_whole().await;
        Self(nodes)
    }

    /// All nodes, from the one at `first` on.
    pub(super) fn addresses(first: usize) -> Vec<SocketAddr> {
        let hosts = BROKERS.iter().cycle().skip(first).take(BROKERS.len());
        hosts.map(|host| (host.address(), PORT).into()).collect()
    }

    pub(super) async fn restart(&mut self, crash: bool) {
        let signal = if crash { Signal::KILL } else { Signal::TERM };
        join_all(self.0.iter_mut().map(|node| node.end_with(signal))).await;
        sleep(LEASE).await;
        join_all(self.0.iter_mut().map(start)).await;
        until_whole().await;
    }

    pub(super) async fn lose(&mut self, node: usize, time: Duration) {
        self.0[node].end_with(Signal::KILL).await;
        sleep(time).await;
        start(&mut self.0[node]).await;
        until_whole().await;
    }

    /// Its clients still reach it.
    pub(super) async fn cut_off(node: usize, time: Duration) {
        let peers: Vec<_> = BROKERS.into_iter().filter(|host| *host != BROKERS[node]).collect();
        partition(BROKERS[node], &peers, time).await;
        until_whole().await;
    }
}

fn url(host: Host) -> String {
    amqp_url((host.address(), PORT).into())
}

async fn start(node: &mut Node) {
    let cluster = BROKERS.map(|host| host.address().to_string()).join(" ");
    node.spawn("rabbitmq", |command| command.env("STACKHAND_TEST_CLUSTER", cluster));
    until("RabbitMQ", async || {
        node.assert_runs();
        Broker::try_connect(&url(node.host), "").await.is_ok()
    })
    .await;
}

/// Until each node confirms a message for the one quorum queue.
async fn until_whole() {
    for host in BROKERS {
        let confirm = async || {
            let broker = Broker::try_connect(&url(host), PROBE).await.ok()?;
            broker.publish_bytes(b"", &[]).await.ok()
        };
        until("the node to join", async || timeout(Duration::from_secs(3), confirm()).await == Ok(Some(())))
            .await;
    }
}
