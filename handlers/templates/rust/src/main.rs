use std::process::ExitCode;

use stackhand::{App, Call, Handler, HandlerResult, Outcome, RequestType, async_trait};

struct Resource;

#[async_trait]
impl Handler for Resource {
    /// Return an error to fail. A request may come twice, so make each branch safe to repeat.
    async fn handle(&self, call: &Call) -> HandlerResult {
        if call.request_type() == RequestType::Delete {
            // Remove call.physical_id() here. If it is gone already, that is success.
            return Ok(Outcome::done());
        }
        let name = call.properties().get("Name").and_then(|name| name.as_str()).unwrap_or("world");
        Ok(Outcome::done_with([("Greeting", format!("Hello, {name}"))]))
    }
}

/// This program has all of `stackhand`'s commands, with the handler built in.
#[tokio::main]
async fn main() -> ExitCode {
    App::new().handler("Custom::Greeting", Resource).run().await
}
