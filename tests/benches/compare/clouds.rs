//! What SQS and MNS would bill: the calls that a dispatcher and a worker make under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use tokio::net::TcpListener;

use crate::report::{Table, Targets};
use crate::rig::Rig;
use crate::site::{MNS, Site};
use crate::support::{KEY, Sandbox, unique};
use crate::trip::Callers;
use crate::work::Work;

const OPERATIONS: usize = 3000;
const WORKER: &str = "the worker's calls a request";
const BOTH: &str = "with the dispatcher's sends";

pub(crate) async fn run(rig: &Rig, targets: &mut Targets) {
    let mut table = Table::new(&["queue", WORKER, BOTH]);
    let sites = [
        ("SQS", Site::aws().await, "arn:aws:sqs:eu-west-1:000000000000:".to_owned()),
        ("MNS", Site::alibaba().await, format!("{MNS}:queues/")),
    ];
    for _ in 0..rig.options.runs {
        for (name, site, prefix) in &sites {
            let token = prefix.clone() + &unique("bench").replace('_', "-");
            let [worker, dispatcher] = once(rig, site, token).await;
            table.add(name, &[worker, worker + dispatcher]);
        }
    }
    println!("{table}");
    for (name, ..) in sites {
        targets.at_most(0.3, &format!("{name}: a worker's calls a request"), table.median(name, WORKER));
        targets.at_most(0.3, &format!("{name}: {BOTH}"), table.median(name, BOTH));
    }
}

async fn once(rig: &Rig, site: &Site, token: String) -> [f64; 2] {
    site.create_queue(&token).await;
    let (database, sandbox) = (rig.database().await, Sandbox::new());
    let (worker_meter, dispatcher_meter) = (Meter::before(&site.url).await, Meter::before(&site.url).await);
    let common = |meter: &Meter| database.config() + &site.section_at(&meter.url);
    let config = format!("{}[dispatcher]\nsigning_keys = ['{KEY}']\n", common(&dispatcher_meter));
    let dispatcher = sandbox.start("dispatcher", &config).await;
    let (shared, url) = (common(&worker_meter), &dispatcher.url);
    let config = format!("{shared}[worker]\nqueues = ['{token}']\nallow_response_urls = ['{url}']\n");
    let mut worker = sandbox.start("worker", &config).await;

    let work = Work::new(rig.options.count(OPERATIONS));
    Callers::new(&dispatcher, token.clone()).run_all(work).await;
    crate::support::until("the last deletes", async || site.count(&token).await == 0).await;
    let calls =
        [worker_meter, dispatcher_meter].map(|meter| meter.calls.load(Relaxed) as f64 / work.count as f64);
    worker.kill().await;
    drop(dispatcher);
    rig.remove(database).await;
    calls
}

/// An endpoint that counts calls, and passes them on.
struct Meter {
    url: String,
    calls: Arc<AtomicUsize>,
}

impl Meter {
    async fn before(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let meter = Self { url: format!("http://{}", listener.local_addr().unwrap()), calls: Arc::default() };
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let (calls, upstream) = (meter.calls.clone(), upstream.to_owned());
        let pass_on = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            calls.fetch_add(1, Relaxed);
            let request = client.request(method, format!("{upstream}{uri}")).headers(headers).body(body);
            let response = request.send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
            let (status, mut headers) = (response.status(), response.headers().clone());
            headers.remove("transfer-encoding");
            Ok::<_, StatusCode>((
                status,
                headers,
                response.bytes().await.map_err(|_| StatusCode::BAD_GATEWAY)?,
            ))
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(pass_on)).into_future());
        meter
    }
}
