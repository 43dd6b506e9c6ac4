//! The servers of a short run, one of each on loopback, and what a fault does to them.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;

use super::fleet::{Place, Site};
use super::queue::{Queue, QueueServer, Transport};
use super::schedule::{BLIND_TIME, DISPATCHERS, LEASE, ServerFault, WORKERS};
use crate::support::{Database, PrivateServer, Proxy, Sandbox, free_port};

/// Each process has links of its own, and the workers' come first.
pub(super) struct Single {
    database: PrivateServer,
    queue: QueueServer,
    database_links: Vec<Proxy>,
    queue_links: Vec<Proxy>,
    /// The dispatchers' `public_url`.
    balancer: Proxy,
}

impl Single {
    pub(super) async fn start(sandbox: &Sandbox, transport: Transport) -> (Self, Site, Queue) {
        let ((port, server), database) =
            tokio::join!(QueueServer::start(transport, sandbox), PrivateServer::postgres(""));
        let queue = Queue::at(transport, vec![(Ipv4Addr::LOCALHOST, port).into()]);
        let link = |port| Proxy::at(Ipv4Addr::LOCALHOST, vec![port]);
        let links = async |port| join_all((0..WORKERS + DISPATCHERS).map(|_| link(port))).await;
        let dispatcher_ports = [(); DISPATCHERS].map(|()| free_port());
        let this = Self {
            database_links: links(database.port).await,
            queue_links: links(port).await,
            balancer: Proxy::at(Ipv4Addr::LOCALHOST, dispatcher_ports.to_vec()).await,
            queue: server,
            database,
        };
        let place = |link: usize| {
            let store = Database { url: this.database.url_at(this.database_links[link].address.port()) };
            Place { servers: store.config() + &queue.config(&[this.queue_links[link].address]), host: None }
        };
        let site = Site {
            workers: std::array::from_fn(place),
            dispatchers: std::array::from_fn(|index| place(WORKERS + index)),
            dispatcher_ports,
            public_url: this.balancer.url(),
        };
        (this, site, queue)
    }

    /// Returns when everything can be reached again.
    pub(super) async fn suffer(&mut self, fault: ServerFault) {
        match fault {
            ServerFault::RestartQueue { crash } => match &mut self.queue {
                QueueServer::RabbitMq(server) => restart(server, crash).await,
                QueueServer::Emulator { .. } => cut(&self.queue_links, LEASE).await,
            },
            ServerFault::RestartDatabase { crash } => restart(&mut self.database, crash).await,
            ServerFault::CutDatabase => cut(&self.database_links, BLIND_TIME).await,
            ServerFault::CutQueueAndReplies => {
                cut(self.queue_links.iter().chain([&self.balancer]), BLIND_TIME).await;
            }
            ServerFault::Isolate { worker, time } => self.database_links[worker].stall(time).await,
            ServerFault::OfCluster(fault) => panic!("{fault:?} needs a cluster"),
        }
    }
}

async fn restart(server: &mut PrivateServer, crash: bool) {
    if crash {
        server.crash().await;
    } else {
        server.stop().await;
    }
    sleep(LEASE).await;
    server.start().await;
}

async fn cut(links: impl IntoIterator<Item = &Proxy>, blind_time: Duration) {
    join_all(links.into_iter().map(|link| link.cut_after(blind_time))).await;
}
