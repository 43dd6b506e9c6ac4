//! Puts a worker together, runs it and stops it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use stackhand_handlers::{Hosting, Route, Router};
use stackhand_protocol::{Limits, Timestamp};
use stackhand_store::ledger::Ledger;
use stackhand_store::{HandlerView, Store};
use stackhand_transport::{Consumer, Transports};
use tokio::sync::{Mutex, Notify, Semaphore, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::allow_list::AllowList;
use crate::context::Context;
use crate::oss::OssClient;
use crate::replier::Replier;
use crate::{Settings, endpoint, intake, metrics, presence, sweeper};

/// Finished requests that a ledger in memory remembers.
const REMEMBERED_REQUESTS: usize = 10_000;
/// Messages that may wait without a slot, where no store takes them over.
const WAITING_MESSAGES: usize = 1024;
const HAND_BACK_LIMIT: Duration = Duration::from_secs(2);
const HANDLER_SHUTDOWN_LIMIT: Duration = Duration::from_secs(2);
/// Clouds bill for the question.
const DEPTH_MAX_AGE: Duration = Duration::from_secs(1);

/// What a worker is made of.
pub struct Parts {
    pub settings: Settings,
    pub limits: Limits,
    pub routes: Vec<Route>,
    pub store: Option<Store>,
    pub transports: Transports,
}

pub struct Worker {
    consumers: Vec<Box<dyn Consumer>>,
    handle: WorkerHandle,
}

/// Watches and stops a running worker.
#[derive(Clone)]
pub struct WorkerHandle {
    pub(crate) context: Arc<Context>,
    pub(crate) transports: Transports,
    endpoints: axum::Router,
    queue_health: Arc<[watch::Receiver<Result<(), stackhand_transport::Error>>]>,
    depth_read_at: Arc<Mutex<Option<Instant>>>,
}

impl Worker {
    /// Checks the parts. Nothing connects or starts yet.
    pub fn new(Parts { settings, limits, routes, store, transports }: Parts) -> Result<Self, String> {
        settings.check()?;
        let consumers = (settings.queues.iter().enumerate())
            .map(|(index, queue)| {
                let consumer = transports.consumer(queue.subscription(settings.concurrency));
                consumer.map_err(|error| format!("worker.queues[{index}]: {error}"))
            })
            .collect::<Result<Vec<_>, _>>()?;
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        let not_reached = stackhand_store::Error::Unavailable("not reached yet".into());
        let ledger = store
            .as_ref()
            .map_or_else(|| Ledger::in_memory(REMEMBERED_REQUESTS), |store| store.ledger().clone());
        let (view, is_enabled) =
            (HandlerView::new(ledger.clone(), store.clone()), settings.run_hosted_code.unwrap_or(false));
        let oss = Arc::new(OssClient(transports.clone()));
        let context = Context {
            name: format!("{host}/{}", std::process::id()).into(),
            limits,
            queues: settings.queues.iter().map(|queue| queue.queue.to_string()).collect(),
            ledger,
            ledger_health: watch::Sender::new(Err(not_reached)),
            router: Router::new(routes, Some(Hosting { store: view, oss, limits, is_enabled }))?,
            call_limits: Default::default(),
            store,
            replier: Replier::new(AllowList(settings.allow_response_urls.clone()), settings.concurrency)?,
            slots: Arc::new(Semaphore::new(settings.concurrency)),
            held_messages: Arc::new(Semaphore::new(settings.concurrency + WAITING_MESSAGES)),
            isolation: Arc::new(Semaphore::new(1)),
            handler_freed: Notify::new(),
            jobs: TaskTracker::new(),
            draining: CancellationToken::new(),
            halting: CancellationToken::new(),
            settings,
        };
        let queue_health = consumers.iter().map(|consumer| consumer.health()).collect();
        let context = Arc::new(context);
        let endpoints = endpoint::routes(&context, &transports)?;
        let handle =
            WorkerHandle { context, transports, endpoints, queue_health, depth_read_at: Arc::default() };
        Ok(Self { consumers, handle })
    }

    pub fn handle(&self) -> WorkerHandle {
        self.handle.clone()
    }

    /// Declares the queues now rather than in the background, so that what is published next finds them.
    pub async fn connect(&mut self) -> Result<(), stackhand_transport::Error> {
        join_all(self.consumers.iter_mut().map(|consumer| consumer.connect())).await.into_iter().collect()
    }

    /// Works until [`WorkerHandle::drain`], and returns when everything is finished or handed back.
    pub async fn run(self) {
        let presence =
            (!self.handle.context.settings.is_transient).then(|| presence::run(self.handle.clone()));
        let _presence = presence.map(|presence| AbortOnDropHandle::new(tokio::spawn(presence)));
        let context = self.handle.context;
        metrics::start_at_zero(&context.queues);
        if !context.ledger.is_durable() {
            tracing::warn!(
                "no [store] is set, so the ledger is in memory: duplicates are suppressed and a resource's \
                 requests ordered within this process only"
            );
        }
        let sweepers = AbortOnDropHandle::new(tokio::spawn(sweeper::run(context.clone())));
        let intakes = self.consumers.into_iter().enumerate();
        let intakes =
            intakes.map(|(index, consumer)| tokio::spawn(intake::run(context.clone(), index, consumer)));
        // A consumer lives to the end, since its deliveries are settled through it.
        let consumers = join_all(intakes).await;

        context.jobs.close();
        let drained = timeout(context.settings.drain, context.jobs.wait());
        if !matches!(context.halting.run_until_cancelled(drained).await, Some(Ok(()))) {
            tracing::warn!(requests = context.jobs.len(), "handing back unfinished work");
        }
        context.halting.cancel();
        drop(sweepers);
        let _ = timeout(HAND_BACK_LIMIT, context.jobs.wait()).await;
        let _ = timeout(HANDLER_SHUTDOWN_LIMIT, context.router.shutdown()).await;
        drop(consumers);
    }
}

impl WorkerHandle {
    /// The routes of `worker.endpoint`.
    pub fn endpoints(&self) -> axum::Router {
        self.endpoints.clone()
    }

    /// Stops fetching, and lets running work finish within `worker.drain`.
    pub fn drain(&self) {
        self.context.draining.cancel();
    }

    /// Stops running work, and hands it back.
    pub fn halt(&self) {
        self.context.draining.cancel();
        self.context.halting.cancel();
    }

    /// What keeps the worker from taking work. Empty when it is ready.
    pub fn obstacles(&self) -> Vec<String> {
        let context = &self.context;
        let stopping = context.draining.is_cancelled().then(|| "the worker is stopping".to_owned());
        let store = context.ledger_health.borrow().as_ref().err().map(ToString::to_string);
        let queues = (context.queues.iter().zip(&*self.queue_health)).filter_map(|(queue, health)| {
            health.borrow().as_ref().err().map(|error| format!("{queue}: {error}"))
        });
        stopping.into_iter().chain(store).chain(queues).collect()
    }

    /// Brings the gauges up to date, for a scrape.
    pub async fn measure(&self) {
        const PATIENCE: Duration = Duration::from_secs(2);
        let context = &self.context;
        metrics::in_flight(context.settings.concurrency - context.slots.available_permits());
        for (queue, health) in context.queues.iter().zip(&*self.queue_health) {
            metrics::queue_connected(queue, health.borrow().is_ok());
        }
        if let Ok(Ok(nearest)) = timeout(PATIENCE, context.ledger.nearest_deadline()).await {
            metrics::deadline_remaining(nearest.map(|deadline| deadline.since(Timestamp::now())));
        }
        let mut read_at = self.depth_read_at.lock().await;
        if read_at.is_none_or(|at| at.elapsed() > DEPTH_MAX_AGE) {
            let depths = context
                .settings
                .queues
                .iter()
                .map(|queue| timeout(PATIENCE, self.transports.depth(&queue.queue)));
            for (queue, depth) in context.queues.iter().zip(join_all(depths).await) {
                metrics::queue_depth(queue, depth.ok().and_then(Result::ok));
            }
            *read_at = Some(Instant::now());
        }
    }
}
