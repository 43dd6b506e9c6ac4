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
mod intake;
mod job;
mod message;
mod metrics;
mod oss;
mod presence;
mod reading;
mod replier;
mod settings;
mod sweeper;
mod worker;

pub use settings::{Queue, Settings};
pub use worker::{Parts, Worker, WorkerHandle};
