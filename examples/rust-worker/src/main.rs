use std::net::Ipv4Addr;
use std::process::ExitCode;

use serde_json::Value;
use stackhand::{App, Call, Handler, HandlerResult, Object, Outcome, RequestType, async_trait};

/// Gives the `Index`th /24 of the /16 that starts at `Network`.
struct Subnet;

#[async_trait]
impl Handler for Subnet {
    async fn handle(&self, call: &Call) -> HandlerResult {
        if call.request_type() == RequestType::Delete {
            return Ok(Outcome::done());
        }
        let [a, b, ..] = text(call, "Network")?.parse::<Ipv4Addr>()?.octets();
        let index: u8 = text(call, "Index")?.parse().map_err(|_| "Index must be from 0 to 255")?;
        let data = Object::from_iter([("Cidr".into(), format!("{a}.{b}.{index}.0/24").into())]);
        Ok(Outcome::Done { physical_id: None, data, no_echo: false })
    }
}

/// CloudFormation sends every scalar as a string, and ROS keeps its type.
fn text(call: &Call, name: &str) -> Result<String, String> {
    match call.properties().get(name) {
        Some(Value::String(text)) => Ok(text.clone()),
        Some(other) => Ok(other.to_string()),
        None => Err(format!("{name} is missing")),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    App::new().handler("Custom::Subnet", Subnet).run().await
}
