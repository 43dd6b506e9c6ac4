//! Web tokens, against an endpoint on loopback.

mod calls;
mod config;
pub(crate) mod endpoint;
mod signature;

use serde_json::Value;
use stackhand_protocol::Object;
use stackhand_transport::{Settings, Transports, web};

fn allowing(prefix: &str) -> Transports {
    let web = web::Settings { allow_urls: vec![prefix.parse().unwrap()] };
    Transports::new(Settings { web, ..Settings::default() }).unwrap()
}

fn object(value: Value) -> Object {
    value.as_object().unwrap().clone()
}
