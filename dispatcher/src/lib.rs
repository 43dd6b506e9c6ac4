//! The HTTP API, the outbox and the correlator.
//!
//! Internal to Stackhand: the supported Rust API is what the `stackhand` crate exports.

pub mod api;
mod console;
mod correlator;
mod dead_letters;
mod dispatcher;
mod error;
mod metrics;
mod operator;
mod outbox;
mod problem;
mod settings;
mod signer;
mod submission;
mod upkeep;

pub use dispatcher::{Dispatcher, Parts};
pub use error::Error;
pub use problem::{Code, Problem};
pub use settings::Settings;
pub use submission::{NewRequest, Submission};
