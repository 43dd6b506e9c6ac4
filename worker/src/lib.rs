//! Takes requests, calls handlers and sends the replies.
//!
//! `intake` fetches a `message`, and a `job` does what the ledger decides for it: an `attempt`, or a
//! send by the `replier`. Whatever must wait is left in the ledger, where a `sweeper` finds it again.
//!
//! Internal to Stackhand: the supported Rust API is what the `stackhand` crate exports.

mod admission_order;
mod allow_list;
mod attempt;
mod call_limit;
mod context;
mod endpoint;
mod handler;
pub mod handlers;
pub mod hosted;
mod intake;
mod job;
mod last_output;
mod message;
mod metrics;
mod moment;
mod presence;
mod reading;
mod replier;
mod route;
mod router;
mod settings;
mod sweeper;
mod worker;

pub use handler::{Call, Handler, HandlerResult};
pub use route::Route;
pub use settings::{Queue, Settings};
pub use worker::{Parts, Worker, WorkerHandle};
