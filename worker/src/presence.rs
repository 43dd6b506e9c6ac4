//! Tells the store that this worker is alive, for the console.

use crate::WorkerHandle;

/// Runs beside the worker, and is dropped when that has stopped.
pub(crate) async fn run(_worker: WorkerHandle) {}
