//! What dead letters have in common on every back end.

use std::time::Duration;

use stackhand_protocol::redact::printable;

use crate::{Error, Settle};

/// The header or message attribute that says why a message is a dead letter.
pub(crate) const REASON: &str = "stackhand-dead-letter-reason";
/// How long a message that could not be moved stays out of sight, so that it causes no hot loop.
pub(crate) const PAUSE: Duration = Duration::from_secs(30);
const MAX_REASON_BYTES: usize = 1024;

/// The reason as one line that fits any back end's header.
pub(crate) fn reason(text: &str) -> String {
    let mut line = printable(text);
    line.truncate(line.floor_char_boundary(MAX_REASON_BYTES));
    line
}

/// For a message that `error` kept from being moved.
pub(crate) fn release_after_pause(mut message: Box<dyn Settle>, error: Error) -> Error {
    message.set_aside();
    tokio::spawn(async move {
        tokio::time::sleep(PAUSE).await;
        message.release().await
    });
    error
}
