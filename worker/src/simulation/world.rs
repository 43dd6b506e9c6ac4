//! One run: three workers, a burst of stacks, and the trouble that a seed brings them.

use std::collections::BTreeSet;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::join_all;
use serde_json::{Value, json};
use stackhand_handlers::{Call, Handler, HandlerResult, Route, Router};
use stackhand_ledger::SendResult;
use stackhand_protocol::{
    Clock, Dialect, Incoming, Limits, LocalTime, Object, Outcome, ResponseUrl, ServiceToken,
};
use stackhand_store::ledger::{Cache, Ledger};
use stackhand_transport::Attributes;
use tokio::time::{Instant, sleep, timeout};

use super::broker::Broker;
use super::database::{Database, Link};
use super::observer::Observer;
use crate::Settings;
use crate::intake::Intake;
use crate::reply::{AllowList, Post, Replier};
use crate::schedule::{Parts, Scheduler};

const LEASE: Duration = Duration::from_secs(3);
const RESOURCES: usize = 50;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trouble {
    /// A flaky database and engine, workers that die or are cut off, and outages.
    Everything,
    /// The store is away for several leases, and nothing else goes wrong.
    Outage,
    /// There is more work than fits before its deadlines, and nothing else goes wrong.
    Overload,
    /// Calls of equal length come for a minute, at one and a half times the rate that the fleet can take.
    SteadyOverload,
}

pub(super) fn up_to(millis: u64) -> Duration {
    Duration::from_millis(fastrand::u64(..=millis))
}

/// Returns the paths that were reached, or the first breach of a promise.
pub(super) fn run(
    seed: u64,
    trouble: Trouble,
    cache: fn() -> Box<dyn Cache>,
) -> Result<BTreeSet<&'static str>, String> {
    // The runtime has one thread, so this seeds the workers' jitter too.
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let observer = Arc::new(Observer::new(clock_at(0)));
        let world = World {
            database: Database::new(observer.clone()),
            broker: Arc::default(),
            observer,
            trouble,
            cache,
        };
        if trouble == Trouble::SteadyOverload {
            tokio::join!(biased; world.disturb(), world.steady_creates());
        } else {
            tokio::join!(biased; world.disturb(), join_all((0..RESOURCES).map(|number| world.life_cycle(number))));
        }
        let rest = async {
            while !(world.broker.is_empty() && world.database.is_at_rest()) {
                sleep(Duration::from_secs(1)).await;
            }
        };
        let has_rested = timeout(Duration::from_secs(300), rest).await.is_ok();
        let seen = world.observer.verdict(trouble != Trouble::Outage)?;
        if has_rested { Ok(seen) } else { Err("the fleet does not come to rest".to_owned()) }
    })
}

/// No two machines' clocks agree.
fn clock_at(seconds_ahead: u64) -> Clock {
    Clock::SteadyFrom(LocalTime {
        steady: Instant::now(),
        wall: UNIX_EPOCH + Duration::from_secs((1 << 30) + seconds_ahead),
    })
}

struct World {
    database: Arc<Database>,
    broker: Arc<Broker>,
    observer: Arc<Observer>,
    trouble: Trouble,
    cache: fn() -> Box<dyn Cache>,
}

struct Worker {
    number: usize,
    scheduler: Arc<Scheduler>,
    link: Arc<Link>,
    machine: Machine,
}

/// A worker's handler, and its way to the engine. Neither does anything once the worker is dead.
#[derive(Clone)]
struct Machine {
    observer: Arc<Observer>,
    is_dead: Arc<AtomicBool>,
    trouble: Trouble,
}

impl World {
    /// Sends a resource's requests without waiting for replies, and some of them twice.
    async fn life_cycle(&self, resource: usize) {
        sleep(up_to(1) * 2000).await;
        for (step, request_type) in ["Create", "Update", "Update", "Delete"].into_iter().enumerate() {
            let slowest = if self.trouble == Trouble::Overload || fastrand::u8(..8) == 0 { 80 } else { 4 };
            let properties = json!({"Steps": fastrand::u8(..slowest), "Polls": fastrand::u8(..6) / 4});
            let (body, attributes) = self.publish(resource, step, request_type, properties);
            sleep(Duration::from_millis(1) + up_to(1) * fastrand::u32(..4000)).await;
            if fastrand::u8(..3) == 0 {
                self.broker.publish(body, attributes);
            }
        }
    }

    /// Twelve slots finish six calls of 2 s a second, and nine come.
    async fn steady_creates(&self) {
        for resource in 0..540 {
            self.publish(resource, 0, "Create", json!({"Steps": 20, "Polls": 0}));
            sleep(Duration::from_secs(1) / 9).await;
        }
    }

    fn publish(
        &self,
        resource: usize,
        step: usize,
        request_type: &str,
        properties: Value,
    ) -> (Bytes, Attributes) {
        let id = format!("r{resource}-{step}");
        let body = json!({
            "RequestType": request_type, "RequestId": id, "StackId": "stack", "PhysicalResourceId": "thing",
            "ResourceType": format!("Custom::Kind{}", resource % 3), "LogicalResourceId": format!("R{resource}"),
            "ResponseURL": format!("http://engine.invalid/{id}"), "ResourceProperties": properties,
        });
        let (body, now) = (Bytes::from(body.to_string()), self.observer.now());
        let deadline = now + Duration::from_secs(if self.is_overloaded() { 10 } else { 600 });
        let request = Incoming::parse(&body, None, &Limits::default()).unwrap().request;
        self.observer.sent(request.subject().clone(), deadline);
        let attributes = Attributes { sent_at: Some(now), deadline: Some(deadline), traceparent: None };
        self.broker.publish(body.clone(), attributes.clone());
        (body, attributes)
    }

    fn is_overloaded(&self) -> bool {
        matches!(self.trouble, Trouble::Overload | Trouble::SteadyOverload)
    }

    /// Starts the workers, and brings them this run's trouble.
    async fn disturb(&self) {
        let mut workers: Vec<_> = (0..3).map(|number| self.start_worker(number)).collect();
        match self.trouble {
            Trouble::Overload | Trouble::SteadyOverload => {}
            Trouble::Outage => {
                sleep(up_to(4000)).await;
                while_set(&self.database.is_down, LEASE * 2 + up_to(20_000)).await;
            }
            Trouble::Everything => {
                self.database.is_flaky.store(true, Relaxed);
                for round in 3..8 {
                    sleep(up_to(2500)).await;
                    let victim = &mut workers[fastrand::usize(..3)];
                    match fastrand::u8(..4) {
                        0 => while_set(&self.database.is_down, up_to(6000)).await,
                        1 => while_set(&victim.link.is_cut, up_to(8000)).await,
                        2 => self.kill(std::mem::replace(victim, self.start_worker(round))),
                        _ => std::mem::replace(victim, self.start_worker(round))
                            .scheduler
                            .lifecycle
                            .draining
                            .cancel(),
                    }
                }
                self.database.is_flaky.store(false, Relaxed);
            }
        }
    }

    fn start_worker(&self, number: usize) -> Worker {
        let settings = Settings {
            queues: vec![ServiceToken::Queue("q".into()).into()],
            concurrency: if self.is_overloaded() { 4 } else { 14 },
            lease: LEASE,
            drain: Duration::from_secs(1),
            ..Settings::default()
        };
        let machine =
            Machine { observer: self.observer.clone(), is_dead: Arc::default(), trouble: self.trouble };
        let (link, clock) = (self.database.link(), clock_at(fastrand::u64(..100)));
        let narrow = Route { concurrency: Some(6), ..Route::new("Custom::Kind0", Arc::new(machine.clone())) };
        let parts = Parts {
            name: format!("worker-{number}").into(),
            limits: Limits::default(),
            ledger: Ledger::in_tables(link.clone(), (self.cache)(), clock),
            store: None,
            router: Router::new(vec![narrow, Route::new("Custom::*", Arc::new(machine.clone()))], None)
                .unwrap(),
            replier: Replier::new(
                Box::new(machine.clone()),
                AllowList(vec!["http://engine.invalid".parse().unwrap()]),
            ),
            clock,
        };
        let scheduler = Arc::new(Scheduler::new(&settings, parts));
        let (running, drain, intake) =
            (scheduler.clone(), settings.drain, Intake::new(scheduler.clone(), settings));
        let (broker, consumer) = (self.broker.clone(), self.broker.consumer(number, intake.window()));
        tokio::spawn(async move {
            crate::worker::work(&running, &intake, vec![consumer], drain).await;
            broker.disconnect(number);
        });
        Worker { number, scheduler, link, machine }
    }

    /// Its tasks cannot be ended from outside, so it is cut off from everything.
    fn kill(&self, worker: Worker) {
        worker.machine.is_dead.store(true, Relaxed);
        worker.link.is_cut.store(true, Relaxed);
        self.broker.disconnect(worker.number);
        worker.scheduler.lifecycle.draining.cancel();
    }
}

async fn while_set(flag: &AtomicBool, time: Duration) {
    flag.store(true, Relaxed);
    sleep(time).await;
    flag.store(false, Relaxed);
}

impl Machine {
    async fn unless_dead(&self) {
        if self.is_dead.load(Relaxed) {
            pending::<()>().await;
        }
    }
}

#[async_trait]
impl Handler for Machine {
    async fn handle(&self, call: &Call) -> HandlerResult {
        const STEP: Duration = Duration::from_millis(100);
        self.unless_dead().await;
        let (id, number) = (call.request_id(), self.observer.call_began(call.request_id()));
        for _ in 0..call.properties()["Steps"].as_u64().unwrap() {
            let began = Instant::now();
            sleep(STEP).await;
            self.unless_dead().await;
            self.observer.call_stepped(id, number);
            if began.elapsed() > STEP * 2 {
                self.observer.saw("a suspended call went on");
            }
        }
        self.observer.call_returned(id);
        // Two calls never give the same result, so a second outcome shows.
        let mark = Object::from_iter([("Call".to_owned(), number.into())]);
        Ok(match call.callback_context() {
            None if call.properties()["Polls"] != 0 => {
                Outcome::InProgress { context: mark, delay: up_to(1000), physical_id: None }
            }
            _ if fastrand::u8(..15) == 0 => Outcome::retry("busy"),
            _ => Outcome::Done { physical_id: None, data: mark, no_echo: false },
        })
    }
}

#[async_trait]
impl Post for Machine {
    async fn post(&self, _: Dialect, url: &ResponseUrl, body: Bytes, _: Duration) -> SendResult {
        sleep(up_to(5)).await;
        self.unless_dead().await;
        let is_taken = self.trouble != Trouble::Everything || fastrand::u8(..5) > 0;
        self.observer.posted(&url.expose().path()[1..], body, is_taken);
        if is_taken { SendResult::Delivered } else { SendResult::Failed("503".into()) }
    }
}
