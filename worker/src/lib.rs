//! Takes requests, calls handlers and sends the replies.
//!
//! Internal to Stackhand: the supported Rust API is what the `stackhand` crate exports.

mod handler;
pub mod handlers;
mod route;

pub use handler::{Call, Handler, HandlerResult};
pub use route::Route;
