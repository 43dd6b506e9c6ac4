//! A dispatcher and a worker on one store, and callers of its API.

use futures::{StreamExt, stream};
use reqwest::{Client, StatusCode};

use crate::drain;
use crate::rig::{Measured, Rig, WorkerSetup};
use crate::support::{Broker, Database, Process, Sandbox, until};
use crate::work::Work;

const OPERATIONS: usize = 20_000;
const CALLERS: usize = 512;

/// Callers who keep their connections.
pub(crate) struct Callers {
    client: Client,
    url: String,
    token: String,
}

impl Callers {
    pub(crate) fn new(dispatcher: &Process, token: String) -> Self {
        Self { client: Client::builder().no_proxy().build().unwrap(), url: dispatcher.url.clone(), token }
    }

    async fn post(&self, query: &str, work: Work, number: usize) -> reqwest::Response {
        let request = self.client.post(format!("{}/v1/operations{query}", self.url));
        let request = request.header("content-type", "application/json");
        request.body(work.submission(number, &self.token)).send().await.unwrap()
    }

    /// Submits one operation, waits for its result, and checks it.
    pub(crate) async fn run(&self, work: Work, number: usize) {
        let body = self.post("?wait=90s", work, number).await.bytes().await.unwrap();
        assert!(work.is_answered_by(number, &body), "a wrong result: {}", String::from_utf8_lossy(&body));
    }

    pub(crate) async fn run_all(&self, work: Work) -> usize {
        stream::iter(0..work.count).for_each_concurrent(CALLERS, |number| self.run(work, number)).await;
        work.count
    }

    /// Waits for no result.
    pub(crate) async fn submit_all(&self, work: Work) -> usize {
        let is_accepted = async |number| {
            let response = self.post("", work, number).await;
            let (status, body) = (response.status(), response.text().await.unwrap());
            // The count of what is pending runs a little ahead while many are being accepted.
            assert!(matches!(status, StatusCode::ACCEPTED | StatusCode::TOO_MANY_REQUESTS), "{body}");
            status == StatusCode::ACCEPTED
        };
        let submit = |number| until("room for an operation", async move || is_accepted(number).await);
        stream::iter(0..work.count).for_each_concurrent(CALLERS, submit).await;
        work.count
    }

    /// A call that does nothing.
    pub(crate) async fn ping(&self) {
        let response = self.client.get(format!("{}/healthz", self.url)).send().await.unwrap();
        response.error_for_status().unwrap().bytes().await.unwrap();
    }
}

pub(crate) struct Fleet {
    pub(crate) broker: Broker,
    pub(crate) dispatcher: Process,
    pub(crate) worker: Process,
    pub(crate) callers: Callers,
    _sandbox: Sandbox,
}

impl Fleet {
    /// The worker answers the dispatcher, and whoever else is named.
    pub(crate) async fn start(rig: &Rig, database: &Database, also_replies_to: &[&str]) -> Self {
        let (broker, sandbox) = (rig.queue().await, Sandbox::new());
        let dispatcher = sandbox.start("dispatcher", &database.dispatcher_config(&broker.url)).await;
        let replies_to = [&[&*dispatcher.url], also_replies_to].concat();
        let worker = WorkerSetup::new(&broker, Some(database), &replies_to).start(&sandbox).await;
        let callers = Callers::new(&dispatcher, broker.token());
        Self { broker, dispatcher, worker, callers, _sandbox: sandbox }
    }

    pub(crate) async fn stop(self) {
        drop(self.callers);
        drain::stop(vec![self.worker, self.dispatcher], self.broker).await;
    }
}

pub(crate) async fn run(rig: &Rig, database: &Database) -> Measured {
    let fleet = Fleet::start(rig, database, &[]).await;
    let all = fleet.callers.run_all(Work::new(rig.options.count(OPERATIONS)));
    let measured = rig.measure(&[fleet.dispatcher.pid, fleet.worker.pid], all).await;
    fleet.stop().await;
    measured
}
