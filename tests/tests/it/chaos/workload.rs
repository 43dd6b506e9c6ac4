//! What is asked of the fleet, and so what the right results are: a function of the seed.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use stackhand_protocol::RequestType;

use super::journal::STEP;
use super::schedule::LEASE;

pub(super) const REFUSAL: &str = "refused on purpose";
pub(super) const INVENTED_ID: &str = "invented";
pub(super) const TIMEOUT: Duration = Duration::from_secs(180);
/// Shorter than an overload lasts.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);
const LONG_CALL: Duration = LEASE.saturating_add(Duration::from_secs(1));

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Handler {
    Rust,
    /// The same, limited to one call at a time on a worker.
    Narrow,
    Python,
    Exec,
}

impl Handler {
    pub(super) fn resource_type(self) -> &'static str {
        match self {
            Self::Rust => "Test::Puppet",
            Self::Narrow => "Test::Narrow",
            Self::Python => "Custom::Python",
            Self::Exec => "Custom::Exec",
        }
    }

    pub(super) const fn queue(self) -> &'static str {
        match self {
            Self::Rust | Self::Narrow => "chaos",
            Self::Python | Self::Exec => "chaos-children",
        }
    }
}

/// The requests of one resource.
pub(super) struct Life {
    pub(super) handler: Handler,
    pub(super) is_direct: bool,
    pub(super) is_cloudformation: bool,
    pub(super) create: Order,
    /// Sent when the Create is answered, and without waiting for each other.
    pub(super) updates: Vec<Order>,
    /// Sent when the Updates are answered or, if there are none, without waiting for the Create.
    pub(super) delete: Option<Order>,
}

#[derive(Debug, Clone)]
pub(super) struct Order {
    pub(super) id: String,
    pub(super) resource: String,
    pub(super) kind: RequestType,
    pub(super) terms: (i64, i64),
    pub(super) sleep: Duration,
    pub(super) timeout: Duration,
    /// How long after its turn an Update is sent. Many have none, and so no order among them.
    pub(super) offset: Duration,
    /// How long an Update takes from being sent to reaching the queue, if it goes straight there.
    pub(super) transit: Duration,
    pub(super) script: Script,
    pub(super) duplicate: Option<Duplicate>,
    /// How many replies its URL refuses with a 503, if it is the reply server's.
    pub(super) refused_replies: usize,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Script {
    Succeed,
    RetryOnce,
    Poll(usize),
    Fail,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Duplicate {
    pub(super) after: Duration,
    pub(super) has_own_url: bool,
}

/// Four in five `requests` are for the API, and the others go straight to the queue.
pub(super) fn draw(rng: &mut Rng, requests: usize, has_children: bool) -> Vec<Life> {
    let mut lives = Vec::new();
    for (is_direct, mut left) in [(false, requests - requests / 5), (true, requests / 5)] {
        while left > 0 {
            let wanted = if rng.u8(..25) == 0 { 2 } else { rng.usize(4..=6) };
            let requests = if left < wanted + 2 { left } else { wanted };
            let handler = match rng.u8(..100) {
                0 if has_children => Handler::Exec,
                1..=8 if has_children => Handler::Python,
                _ => Handler::Rust,
            };
            lives.push(Life::draw(rng, &format!("Thing{}", lives.len()), handler, is_direct, requests - 2));
            left -= requests;
        }
    }
    rng.shuffle(&mut lives);
    lives
}

/// More work than the fleet has slots for.
pub(super) struct Overload {
    /// Long calls of three types, which fill every slot for 20 s.
    pub(super) flood: Vec<Life>,
    /// Quick calls of those types and of a fourth, which cannot wait for the flood to pass.
    pub(super) hurried: Vec<Life>,
}

impl Overload {
    pub(super) fn draw(rng: &mut Rng, round: usize) -> Self {
        use Handler::{Exec, Narrow, Python, Rust};
        let mut lives = |name, handlers: &[Handler], count, sleep, timeout| {
            let life = |(number, handler): (usize, &Handler)| {
                Life::create_alone(rng, &format!("{name}{round}x{number}"), *handler, sleep, timeout)
            };
            (0..count).zip(handlers.iter().cycle()).map(life).collect()
        };
        Self {
            flood: lives("Flood", &[&[Rust; 8][..], &[Python, Exec]].concat(), 1000, LONG_CALL, TIMEOUT),
            hurried: lives(
                "Hurried",
                &[Narrow, Rust, Python, Exec],
                40,
                Duration::from_millis(50),
                SHORT_TIMEOUT,
            ),
        }
    }
}

impl Life {
    fn draw(rng: &mut Rng, resource: &str, handler: Handler, is_direct: bool, updates: usize) -> Self {
        let mut order = |kind, number| Order::draw(rng, resource, kind, number);
        let (mut create, delete) = (order(RequestType::Create, 0), order(RequestType::Delete, 0));
        let updates: Vec<_> = (0..updates).map(|number| order(RequestType::Update, number)).collect();
        if updates.is_empty() {
            // A queue stamps a copy with a later time, which would leave the order of the two open.
            create.duplicate = None;
            create.sleep += Duration::from_millis(500);
        }
        Self { handler, is_direct, is_cloudformation: rng.bool(), create, updates, delete: Some(delete) }
    }

    /// A Create that simply succeeds, after `sleep`.
    fn create_alone(
        rng: &mut Rng,
        resource: &str,
        handler: Handler,
        sleep: Duration,
        timeout: Duration,
    ) -> Self {
        let drawn = Order::draw(rng, resource, RequestType::Create, 0);
        let create = Order { sleep, timeout, script: Script::Succeed, refused_replies: 0, ..drawn };
        let (is_direct, is_cloudformation) = (rng.bool(), rng.bool());
        Self { handler, is_direct, is_cloudformation, create, updates: Vec::new(), delete: None }
    }

    pub(super) fn requests(&self) -> usize {
        1 + self.updates.len() + usize::from(self.delete.is_some())
    }
}

impl Order {
    fn draw(rng: &mut Rng, resource: &str, kind: RequestType, number: usize) -> Self {
        let script = match rng.u16(..1000) {
            0..50 => Script::RetryOnce,
            50..100 => Script::Poll(rng.usize(1..=3)),
            100..102 if kind == RequestType::Update => Script::Fail,
            _ => Script::Succeed,
        };
        let sleep = if rng.u8(..100) == 0 { LONG_CALL } else { Duration::from_millis(rng.u64(..200)) };
        let [offset, transit] = [(2, 100), (10, 400)].map(|(one_in, most)| {
            let has_one = kind == RequestType::Update && rng.u8(..one_in) == 0;
            Duration::from_millis(if has_one { rng.u64(..most) } else { 0 })
        });
        let duplicate = Duplicate { after: Duration::from_millis(rng.u64(..400)), has_own_url: rng.bool() };
        Self {
            id: format!("{resource}-{kind}{number}"),
            resource: resource.to_owned(),
            kind,
            terms: (rng.i64(0..1 << 40), rng.i64(0..1 << 40)),
            sleep,
            timeout: TIMEOUT,
            offset,
            transit,
            script,
            duplicate: (rng.u8(..5) == 0).then_some(duplicate),
            refused_replies: if rng.u8(..30) == 0 { rng.usize(1..=6) } else { 0 },
        }
    }

    pub(super) fn sum(&self) -> i64 {
        self.terms.0 + self.terms.1
    }

    /// How often the handler is called if nothing goes wrong.
    pub(super) fn calls(&self) -> usize {
        match self.script {
            Script::Succeed | Script::Fail => 1,
            Script::RetryOnce => 2,
            Script::Poll(polls) => 1 + polls,
        }
    }

    /// What makes a handler follow the script.
    pub(super) fn properties(&self, journal: &str) -> Value {
        let (a, b) = self.terms;
        let [sleep, step] = [self.sleep, STEP].map(|time| time.as_millis() as u64);
        let mut properties = json!({"Journal": journal, "A": a, "B": b, "SleepMs": sleep, "StepMs": step});
        match self.script {
            Script::Succeed => {}
            Script::Poll(polls) => properties["Polls"] = polls.into(),
            Script::Fail => properties["Results"] = json!([{"Status": "FAILED", "Reason": REFUSAL}]),
            Script::RetryOnce => {
                let busy = json!({"Status": "FAILED", "Reason": "busy", "Retry": true});
                properties["Results"] = json!([busy, {"Data": {"Sum": self.sum()}}]);
            }
        }
        properties
    }
}
