//! The code that this worker has unpacked, with its warm processes.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tempfile::TempDir;
use tokio::sync::{Mutex, OnceCell, Semaphore};
use tokio::time::Instant;

use super::Failure;
use crate::Handler;
use crate::handlers::Provider;

/// Another worker may have handled its Delete, so what is not called for this long is stopped.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

pub(super) struct Code {
    pub(super) handler: Arc<dyn Handler>,
    /// The same handler, where it can read.
    pub(super) provider: Option<Arc<Provider>>,
    /// One for each call that its processes can take.
    pub(super) places: Semaphore,
    /// Whether a custom runtime is likely to be running already.
    pub(super) is_warm: AtomicBool,
    pub(super) _folder: TempDir,
}

struct Slot {
    revision: String,
    code: Arc<OnceCell<Code>>,
    used_at: Instant,
}

#[derive(Default)]
pub(super) struct Loaded(Mutex<HashMap<String, Slot>>);

/// Keeps its code loaded until it is dropped.
pub(super) struct Held(Arc<OnceCell<Code>>);

impl std::ops::Deref for Held {
    type Target = Code;

    fn deref(&self) -> &Code {
        self.0.get().expect("a Held is made only of a filled cell")
    }
}

impl Loaded {
    /// Runs `load` unless this revision is here already.
    pub(super) async fn get(
        &self,
        id: &str,
        revision: &str,
        load: impl Future<Output = Result<Code, Failure>>,
    ) -> Result<Held, Failure> {
        let mut slots = self.0.lock().await;
        let is_stale = |key: &String, slot: &mut Slot| {
            if key == id { slot.revision != revision } else { slot.used_at.elapsed() > IDLE_LIMIT }
        };
        let stale: Vec<_> = slots.extract_if(is_stale).map(|(_, slot)| slot).collect();
        let new = || Slot { revision: revision.to_owned(), code: Arc::default(), used_at: Instant::now() };
        let slot = slots.entry(id.to_owned()).or_insert_with(new);
        slot.used_at = Instant::now();
        let cell = slot.code.clone();
        drop(slots);
        stop(stale).await;
        cell.get_or_try_init(|| load).await?;
        Ok(Held(cell))
    }

    pub(super) async fn retire(&self, id: &str) {
        let slot = self.0.lock().await.remove(id);
        stop(slot).await;
    }

    pub(super) async fn retire_all(&self) {
        let slots = std::mem::take(&mut *self.0.lock().await);
        stop(slots.into_values()).await;
    }
}

/// Code that is in a call is left to finish it, and its processes end when it is dropped.
async fn stop(slots: impl IntoIterator<Item = Slot>) {
    let idle: Vec<_> =
        slots.into_iter().filter_map(|slot| Arc::into_inner(slot.code)?.into_inner()).collect();
    futures::future::join_all(idle.iter().map(|code| code.handler.shutdown())).await;
}
