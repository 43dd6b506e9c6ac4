//! The routes that this worker has made of hosted code. Each keeps its files and its warm processes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;

use crate::{Route, lock};

/// A route that is not called for this long is stopped, since another worker may have deleted its code.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

struct Kept {
    revision: String,
    route: Arc<Route>,
    used_at: Instant,
}

#[derive(Default)]
pub(super) struct Routes(Mutex<HashMap<String, Kept>>);

impl Routes {
    /// Runs `make` unless this revision is here already.
    pub(super) async fn get(&self, id: &str, revision: &str, make: impl FnOnce() -> Route) -> Arc<Route> {
        let (route, stale) = {
            let mut routes = lock(&self.0);
            let is_stale = |key: &String, kept: &mut Kept| {
                if key == id { kept.revision != revision } else { kept.used_at.elapsed() > IDLE_LIMIT }
            };
            let stale: Vec<_> = routes.extract_if(is_stale).map(|(_, kept)| kept).collect();
            let new =
                || Kept { revision: revision.to_owned(), route: Arc::new(make()), used_at: Instant::now() };
            let kept = routes.entry(id.to_owned()).or_insert_with(new);
            kept.used_at = Instant::now();
            (kept.route.clone(), stale)
        };
        stop(stale).await;
        route
    }

    pub(super) async fn retire(&self, id: &str) {
        let kept = lock(&self.0).remove(id);
        stop(kept).await;
    }

    pub(super) async fn retire_all(&self) {
        let routes = std::mem::take(&mut *lock(&self.0));
        stop(routes.into_values()).await;
    }
}

/// A route that is in a call is left to finish it, and its processes end when it is dropped.
async fn stop(routes: impl IntoIterator<Item = Kept>) {
    let idle: Vec<_> = routes.into_iter().filter_map(|kept| Arc::into_inner(kept.route)).collect();
    join_all(idle.iter().map(|route| route.handler.shutdown())).await;
}
