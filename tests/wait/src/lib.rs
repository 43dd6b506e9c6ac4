//! Lets the tests of every crate wait for a condition.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// Long enough for a loaded machine. No test passes or fails by being quick.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `check` gives something, and panics if that takes longer than [`PATIENCE`].
pub async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match check().await {
                Some(found) => return found,
                None => sleep(Duration::from_millis(25)).await,
            }
        }
    };
    timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// Like [`eventually`], for a condition that gives no value.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}
