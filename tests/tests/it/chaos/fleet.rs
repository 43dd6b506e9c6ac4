//! The processes and servers of a run, and what a fault does to them.

use std::path::Path;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use super::journal::{Halt, next_start};
use super::proxy::Proxy;
use super::queue::{Queue, QueueServer};
use super::schedule::{DISPATCHERS, LEASE, ProcessFault, ServerFault, Victim, WORKERS};
use crate::support::{Database, Engine, KEY, PrivateServer, Process, Sandbox, free_port};

/// How long answers are swallowed before a cut.
const BLIND_TIME: Duration = Duration::from_millis(400);

pub(super) struct Processes {
    dispatchers: Vec<Process>,
    workers: Vec<Process>,
    pub(super) halts: Vec<Halt>,
}

/// Each process has links of its own, and the workers' come first.
pub(super) struct Servers {
    database: PrivateServer,
    queue: QueueServer,
    database_links: Vec<Proxy>,
    queue_links: Vec<Proxy>,
    /// The dispatchers' `public_url`.
    balancer: Proxy,
}

pub(super) async fn start(
    sandbox: &Sandbox,
    engine: &Engine,
    (queue, queue_server): (&Queue, QueueServer),
    database: PrivateServer,
    timeout: Duration,
) -> (Processes, Servers) {
    let links = async |port| join_all((0..WORKERS + DISPATCHERS).map(|_| Proxy::to(vec![port]))).await;
    let ports = [(); DISPATCHERS].map(|()| free_port());
    let servers = Servers {
        database_links: links(database.port).await,
        queue_links: links(queue.port).await,
        balancer: Proxy::to(ports.to_vec()).await,
        queue: queue_server,
        database,
    };
    let public_url = format!("http://127.0.0.1:{}", servers.balancer.port);
    let start = async |role, link: usize, section: String| {
        let store = Database { url: servers.database.url_at(servers.database_links[link].port) }.config();
        sandbox.start(role, &(store + &queue.config(servers.queue_links[link].port) + &section)).await
    };
    let workers = (0..WORKERS).map(|link| {
        let section = format!(
            "[worker]\nqueues = [{{queue = '{}', deadline = '{timeout:?}'}}]\n\
             allow_response_urls = ['{public_url}', '{}']\nlease = '{LEASE:?}'\ndrain = '1s'\n",
            queue.token(),
            engine.url
        );
        start("worker", link, section)
    });
    let dispatchers = (WORKERS..).zip(ports).map(|(link, port)| {
        let section = format!(
            "[dispatcher]\nlisten = '127.0.0.1:{port}'\npublic_url = '{public_url}'\nsigning_keys = ['{KEY}']\n"
        );
        start("dispatcher", link, section)
    });
    let (workers, dispatchers) = tokio::join!(join_all(workers), join_all(dispatchers));
    // RabbitMQ saves the name of a new quorum queue late, and loses the queue if it is killed before.
    sleep(Duration::from_secs(2)).await;
    (Processes { dispatchers, workers, halts: Vec::new() }, servers)
}

impl Processes {
    pub(super) fn api_urls(&self) -> Vec<String> {
        self.dispatchers.iter().map(|dispatcher| dispatcher.url.clone()).collect()
    }

    /// A worker is struck as it starts a call. Returns when the victim runs again.
    pub(super) async fn suffer(&mut self, fault: ProcessFault, journal: &Path) {
        let (ProcessFault::Kill(victim) | ProcessFault::Freeze(victim, _) | ProcessFault::Terminate(victim)) =
            fault;
        let process = match victim {
            Victim::Dispatcher(index) => &mut self.dispatchers[index],
            Victim::Worker(index) => {
                next_start(journal, Some(self.workers[index].pid)).await;
                &mut self.workers[index]
            }
        };
        assert!(!process.has_exited(), "{victim:?} ended by itself");
        let halt = Halt { pid: process.pid, at: SystemTime::now() };
        match fault {
            ProcessFault::Kill(_) => {
                self.halts.push(halt);
                process.restart().await;
            }
            ProcessFault::Freeze(_, time) => {
                self.halts.push(halt);
                process.signal(Signal::STOP);
                sleep(time).await;
                process.signal(Signal::CONT);
            }
            ProcessFault::Terminate(_) => {
                process.signal(Signal::TERM);
                process.exit().await;
                process.restart().await;
            }
        }
    }

    /// The others can hide a process that never recovers, so each must say that it has.
    pub(super) async fn until_ready(&self) {
        join_all(self.workers.iter().chain(&self.dispatchers).map(Process::until_ready)).await;
    }
}

impl Servers {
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
