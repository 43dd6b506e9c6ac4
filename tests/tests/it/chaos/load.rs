//! Starts the lives of resources at a pace, and collects what they sent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use super::audit::Exchange;
use super::client::{Client, Sent};
use super::workload::{Life, Overload};

pub(super) struct Load {
    client: Arc<Client>,
    room: Arc<Semaphore>,
    lives: Mutex<JoinSet<Vec<Sent>>>,
    requests: AtomicUsize,
}

impl Load {
    pub(super) fn new(client: Client, resources_at_once: usize) -> Self {
        let room = Semaphore::new(resources_at_once).into();
        Self { client: client.into(), room, lives: Mutex::default(), requests: 0.into() }
    }

    /// Those of all lives that have started.
    pub(super) fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    /// Takes longer than `time` if the fleet falls behind.
    pub(super) async fn add(&self, share: Vec<Life>, time: Duration) {
        let mut pace = interval(time / share.len().max(1) as u32);
        for life in share {
            pace.tick().await;
            self.start(life, self.room.clone().acquire_owned().await.ok());
        }
    }

    /// Waits for no room. Returns when the short deadlines have passed, so that no other fault meets them.
    pub(super) async fn overload(&self, Overload { flood, hurried }: Overload) {
        flood.into_iter().for_each(|life| self.start(life, None));
        // The flood must be ahead, in the queue and in the slots.
        sleep(Duration::from_secs(2)).await;
        let mut longest = Duration::ZERO;
        for life in hurried {
            sleep(Duration::from_millis(50)).await;
            longest = longest.max(life.create.timeout);
            self.start(life, None);
        }
        sleep(longest).await;
    }

    fn start(&self, life: Life, place: Option<OwnedSemaphorePermit>) {
        self.requests.fetch_add(life.requests(), Ordering::Relaxed);
        let client = self.client.clone();
        self.lives.lock().unwrap().spawn(async move {
            let _place = place;
            // Boxed, so that a finished task keeps only its result until the end of the run.
            Box::pin(client.live(&life)).await
        });
    }

    pub(super) async fn until_ended(&self) -> Vec<Sent> {
        let lives = std::mem::take(&mut *self.lives.lock().unwrap());
        lives.join_all().await.into_iter().flatten().collect()
    }

    pub(super) async fn conclude(&self, sent: Vec<Sent>) -> Vec<Exchange> {
        futures::stream::iter(sent)
            .map(|sent| self.client.conclude(sent))
            .buffer_unordered(64)
            .collect()
            .await
    }
}
