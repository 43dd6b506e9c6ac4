//! The servers of the full run, each on a host of its own, and what a fault does to them.

mod network;
mod node;
mod postgres;
mod rabbitmq;

use std::time::Duration;

use self::network::{BROKERS, DATABASES, HOME, WORKERS, cut_after, partition};
use self::postgres::Postgres;
use self::rabbitmq::RabbitMq;
use super::fleet::{Place, Site};
use super::queue::{Queue, Transport, amqp_url};
use super::schedule::{BLIND_TIME, ClusterFault, DISPATCHERS, ServerFault};
use crate::support::{Broker, Engine, Proxy, Sandbox, free_port, until};

pub(super) use self::network::Host;

pub(super) struct Cluster {
    postgres: Postgres,
    rabbitmq: RabbitMq,
    /// The dispatchers' `public_url`.
    balancer: Proxy,
    _way_to_the_engine: Proxy,
}

impl Cluster {
    /// Gives `engine` a URL that the workers' hosts can reach.
    pub(super) async fn start(sandbox: &Sandbox, engine: &mut Engine) -> (Self, Site, Queue) {
        let (postgres, rabbitmq) = tokio::join!(Postgres::start(sandbox), RabbitMq::start(sandbox));
        let queue = Queue::at(Transport::RabbitMq, RabbitMq::addresses(0));
        // Each process prefers another node, so that the loss of any node strikes some.
        let place = |index, host| {
            let servers = Postgres::database().config() + &queue.config(&RabbitMq::addresses(index));
            Place { servers, host }
        };
        let dispatcher_ports = [(); DISPATCHERS].map(|()| free_port());
        let balancer = Proxy::at(HOME.address(), dispatcher_ports.to_vec()).await;
        let site = Site {
            workers: std::array::from_fn(|index| place(index, Some(WORKERS[index]))),
            dispatchers: std::array::from_fn(|index| place(index, None)),
            dispatcher_ports,
            public_url: balancer.url(),
        };
        let _way_to_the_engine = expose(engine).await;
        (Self { postgres, rabbitmq, balancer, _way_to_the_engine }, site, queue)
    }

    /// Returns when everything can be reached again.
    pub(super) async fn suffer(&mut self, fault: ServerFault) {
        match fault {
            ServerFault::RestartQueue { crash } => self.rabbitmq.restart(crash).await,
            ServerFault::RestartDatabase { crash } => self.postgres.restart(crash).await,
            ServerFault::CutDatabase => cut_after(&DATABASES, BLIND_TIME).await,
            ServerFault::CutQueueAndReplies => {
                tokio::join!(cut_after(&BROKERS, BLIND_TIME), self.balancer.cut_after(BLIND_TIME));
            }
            ServerFault::Isolate { worker, time } => partition(WORKERS[worker], &DATABASES, time).await,
            ServerFault::OfCluster(fault) => match fault {
                ClusterFault::Failover => self.postgres.fail_over().await,
                ClusterFault::Switchover => self.postgres.switch_over().await,
                ClusterFault::SwitchoverLeavingReadOnly => {
                    self.postgres.switch_over_and_leave_read_only().await
                }
                ClusterFault::LoseBrokerNode { node, time } => self.rabbitmq.lose(node, time).await,
                ClusterFault::CutOffBrokerNode { node, time } => RabbitMq::cut_off(node, time).await,
                ClusterFault::CutOffWorker { worker, time } => {
                    partition(WORKERS[worker], &[&DATABASES[..], &BROKERS, &[HOME]].concat(), time).await;
                }
            },
        }
    }
}

async fn expose(engine: &mut Engine) -> Proxy {
    let port = engine.url.parse::<url::Url>().unwrap().port().unwrap();
    let proxy = Proxy::at(HOME.address(), vec![port]).await;
    engine.url = proxy.url();
    proxy
}

/// In the full run the other workers would hide one that waits on such a node for ever.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root; run `make chaos`"]
async fn an_idle_worker_leaves_a_node_that_is_cut_off_from_its_peers() {
    let (sandbox, engine) = (Sandbox::new(), Engine::start().await);
    let _cluster = RabbitMq::start(&sandbox).await;
    let urls: Vec<_> = RabbitMq::addresses(0).into_iter().map(amqp_url).collect();
    let broker = Broker::connect(&urls[1], "idle").await;
    let config = broker.worker_config(&engine).replace(&urls[1], &urls.join(","));
    let worker = sandbox.start("worker", &config).await;
    until("the worker to subscribe", async || broker.counts().await.1 == 1).await;
    let is_on = |host: Host| worker.log().contains(&format!("\"node\":\"{}:", host.address()));
    assert!(is_on(BROKERS[0]) && !is_on(BROKERS[1]), "{}", worker.log());

    let has_left = async {
        until("the worker to move on", async || is_on(BROKERS[1])).await;
        let request = engine.ros(serde_json::json!({}));
        let body = request.to_string();
        until("a new leader", async || broker.publish_bytes(body.as_bytes(), &[]).await.is_ok()).await;
        assert_eq!(engine.reply(&request).await["Status"], "SUCCESS");
    };
    tokio::select! {
        () = RabbitMq::cut_off(0, Duration::MAX) => unreachable!(),
        () = has_left => {}
    }
}
