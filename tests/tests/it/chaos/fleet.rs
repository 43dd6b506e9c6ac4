//! The dispatchers and workers of a run, and what a fault does to them.

use std::path::Path;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use super::cluster::Host;
use super::journal::{Halt, next_start};
use super::queue::Queue;
use super::schedule::{DISPATCHERS, LEASE, ProcessFault, Victim, WORKER_WITHOUT_CHILDREN, WORKERS};
use super::workload::{Handler, TIMEOUT};
use crate::support::{Engine, KEY, Process, Sandbox, peer_path, repository};

/// What the servers of a run offer its processes.
pub(super) struct Site {
    pub(super) workers: [Place; WORKERS],
    pub(super) dispatchers: [Place; DISPATCHERS],
    pub(super) dispatcher_ports: [u16; DISPATCHERS],
    /// It leads to each of those ports in turn.
    pub(super) public_url: String,
}

pub(super) struct Place {
    /// The sections of a configuration that reach the store and the queue.
    pub(super) servers: String,
    /// `None` for the host of the test itself.
    pub(super) host: Option<Host>,
}

pub(super) struct Fleet {
    dispatchers: Vec<Process>,
    workers: Vec<Process>,
    pub(super) halts: Vec<Halt>,
}

/// The `[[handler]]` blocks of the handlers that run in child processes.
fn child_handlers(sandbox: &Sandbox) -> String {
    sandbox.write("handler.py", std::fs::read(repository("tests/tests/it/chaos/handler.py")).unwrap());
    let (python, pool, exec) =
        (peer_path("venv/bin/python"), Handler::Python.resource_type(), Handler::Exec.resource_type());
    format!(
        "[[handler]]\ntype = '{pool}'\nkind = 'python'\ncommand = [{python:?}]\nentry = 'handler.handle'\n\
         processes = 16\n\
         [[handler]]\ntype = '{exec}'\nkind = 'exec'\ncommand = [{python:?}, '-IS', 'handler.py']\n"
    )
}

impl Fleet {
    pub(super) async fn start(
        sandbox: &Sandbox,
        engine: &Engine,
        queue: &Queue,
        site: &Site,
        has_children: bool,
    ) -> Self {
        let public_url = &site.public_url;
        let start = async |role, place: &Place, section: String| {
            let launcher = place.host.map(Host::launcher).unwrap_or_default();
            let process =
                sandbox.spawn_through(&launcher, role, &format!("{}{section}", place.servers)).await;
            process.until_ready().await;
            process
        };
        let entry = |handler: Handler| {
            format!("{{queue = '{}', deadline = '{TIMEOUT:?}'}}", queue.token(handler.queue()))
        };
        let workers = site.workers.iter().enumerate().map(|(index, place)| {
            let (mut queues, mut handlers) = (vec![entry(Handler::Rust)], String::new());
            if has_children && index != WORKER_WITHOUT_CHILDREN {
                queues.push(entry(Handler::Python));
                handlers = child_handlers(sandbox);
            }
            let listen = place.host.map(|host| format!("listen = '{}:9090'\n", host.address()));
            let section = format!(
                "[worker]\n{}queues = [{}]\nallow_response_urls = ['{public_url}', '{}']\n\
                 lease = '{LEASE:?}'\ndrain = '1s'\n{handlers}",
                listen.unwrap_or_default(),
                queues.join(", "),
                engine.url
            );
            start("worker", place, section)
        });
        let dispatchers = site.dispatchers.iter().zip(site.dispatcher_ports).map(|(place, port)| {
            let section = format!(
                "[dispatcher]\nlisten = '127.0.0.1:{port}'\npublic_url = '{public_url}'\nsigning_keys = ['{KEY}']\n"
            );
            start("dispatcher", place, section)
        });
        let (workers, dispatchers) = tokio::join!(join_all(workers), join_all(dispatchers));
        // RabbitMQ saves the name of a new quorum queue late, and loses the queue if it is killed before.
        sleep(Duration::from_secs(2)).await;
        Self { dispatchers, workers, halts: Vec::new() }
    }

    pub(super) fn api_urls(&self) -> Vec<String> {
        self.dispatchers.iter().map(|dispatcher| dispatcher.url.clone()).collect()
    }

    /// Returns when every process runs again.
    pub(super) async fn suffer(&mut self, fault: ProcessFault, journal: &Path) {
        match fault {
            ProcessFault::Kill(victim) => self.halt(victim, Signal::KILL, journal).await.restart().await,
            ProcessFault::Freeze(victim, time) => {
                let process = self.halt(victim, Signal::STOP, journal).await;
                sleep(time).await;
                process.signal(Signal::CONT);
            }
            ProcessFault::Terminate(victim) => {
                self.await_a_call(victim, journal).await;
                terminate(self.process(victim)).await;
                self.process(victim).restart().await;
            }
            ProcessFault::ScaleToZero(time) => {
                join_all(self.workers.iter_mut().map(terminate)).await;
                sleep(time).await;
                join_all(self.workers.iter_mut().map(Process::restart)).await;
            }
        }
    }

    async fn halt(&mut self, victim: Victim, signal: Signal, journal: &Path) -> &mut Process {
        self.await_a_call(victim, journal).await;
        let pid = self.process(victim).pid;
        self.halts.push(Halt { pid, at: SystemTime::now() });
        let process = self.process(victim);
        assert!(!process.has_exited(), "{victim:?} ended by itself");
        process.signal(signal);
        process
    }

    /// A worker is struck as it starts a call.
    async fn await_a_call(&self, victim: Victim, journal: &Path) {
        if let Victim::Worker(index) = victim {
            next_start(journal, Some(self.workers[index].pid)).await;
        }
    }

    fn process(&mut self, victim: Victim) -> &mut Process {
        match victim {
            Victim::Dispatcher(index) => &mut self.dispatchers[index],
            Victim::Worker(index) => &mut self.workers[index],
        }
    }

    /// The others can hide a process that never recovers, so each must say that it has.
    pub(super) async fn until_ready(&self) {
        join_all(self.workers.iter().chain(&self.dispatchers).map(Process::until_ready)).await;
    }
}

async fn terminate(process: &mut Process) {
    assert!(!process.has_exited(), "the process {} ended by itself", process.pid);
    process.signal(Signal::TERM);
    process.exit().await;
}
