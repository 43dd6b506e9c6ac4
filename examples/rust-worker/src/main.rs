use std::io::ErrorKind;
use std::path::Path;
use std::process::ExitCode;

use serde_json::Value;
use stackhand::{App, Call, Handler, HandlerResult, Outcome, RequestType, async_trait};
use tokio::fs;

/// A text file in the folder `notes`, with the resource's `Text` in it.
struct Note;

#[async_trait]
impl Handler for Note {
    async fn handle(&self, call: &Call) -> HandlerResult {
        // A Create that is repeated has the same request id, and so makes no second file.
        let id = call.physical_id().unwrap_or(call.request_id());
        if id.contains('/') {
            return Ok(Outcome::failed("the id must not name another folder"));
        }
        let path = Path::new("notes").join(format!("{id}.txt"));

        if call.request_type() == RequestType::Delete {
            return match fs::remove_file(&path).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(Outcome::done()),
            };
        }
        let text = call.properties().get("Text").and_then(Value::as_str).ok_or("Text must be a string")?;
        fs::create_dir_all("notes").await?;
        fs::write(&path, text).await?;
        Ok(Outcome::done_with([("Words", text.split_whitespace().count())]).with_id(id))
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    App::new().handler("Custom::Note", Note).run().await
}
