use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Counts the deliveries that a consumer has out.
pub(crate) struct Window(Arc<Semaphore>);

/// One delivery's place in a [`Window`], which is free again when this is dropped.
pub(crate) type Place = OwnedSemaphorePermit;

impl Window {
    pub(crate) fn new(size: usize) -> Self {
        Self(Arc::new(Semaphore::new(size.clamp(1, Semaphore::MAX_PERMITS))))
    }

    /// Waits for a free place, then takes all that are free, up to `max`.
    pub(crate) async fn reserve(&self, max: usize) -> Vec<Place> {
        let first = self.0.clone().acquire_owned().await.ok();
        let more = std::iter::from_fn(|| self.0.clone().try_acquire_owned().ok());
        first.into_iter().chain(more).take(max.max(1)).collect()
    }
}
