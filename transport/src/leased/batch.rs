//! Gathers concurrent calls into batches.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::driven::{self, Answer};

/// Past this many calls at once, entries queue up, and so batches fill.
const MAX_CALLS: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct BatchLimits {
    pub(crate) entries: usize,
    /// An entry that is larger than this goes alone.
    pub(crate) bytes: usize,
    /// How long an entry waits for others to join its batch.
    pub(crate) linger: Duration,
}

type Call<T, R> = Arc<dyn Fn(Vec<T>) -> BoxFuture<'static, Result<Vec<R>, Error>> + Send + Sync>;

/// Its task starts on first use, and ends when it is dropped.
pub(crate) struct Batcher<T, R> {
    limits: BatchLimits,
    call: Call<T, R>,
    entries: OnceLock<mpsc::UnboundedSender<Entry<T, R>>>,
}

struct Entry<T, R> {
    item: T,
    bytes: usize,
    since: Instant,
    answer: Answer<R>,
}

impl<T: Send + 'static, R: Send + 'static> Batcher<T, R> {
    /// `call` fails as a whole, or gives one result for each entry, in order.
    pub(crate) fn new<F>(limits: BatchLimits, call: impl Fn(Vec<T>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<R>, Error>> + Send + 'static,
    {
        Self { limits, call: Arc::new(move |items| Box::pin(call(items))), entries: OnceLock::new() }
    }

    /// Dropping the future withdraws the item, unless it is on its way.
    pub(crate) async fn submit(&self, item: T, bytes: usize) -> Result<R, Error> {
        let entries = self.entries.get_or_init(|| {
            let (entries, inbox) = mpsc::unbounded_channel();
            tokio::spawn(gather(inbox, self.limits, self.call.clone()));
            entries
        });
        let (answer, answered) = oneshot::channel();
        entries.send(Entry { item, bytes, since: Instant::now(), answer }).map_err(|_| driven::closed())?;
        answered.await.map_err(|_| Error::Unavailable("a batch's answer left out this message".into()))?
    }
}

async fn gather<T: Send + 'static, R: Send + 'static>(
    mut inbox: mpsc::UnboundedReceiver<Entry<T, R>>,
    limits: BatchLimits,
    call: Call<T, R>,
) {
    let calls = Arc::new(Semaphore::new(MAX_CALLS));
    let mut carried = None;
    while let Ok(permit) = calls.clone().acquire_owned().await {
        let next = if carried.is_some() { carried.take() } else { inbox.recv().await };
        let Some(first) = next else { return };
        let (deadline, mut bytes) = (first.since + limits.linger, first.bytes);
        let mut batch = vec![first];
        while batch.len() < limits.entries && carried.is_none() {
            let Ok(Some(entry)) = timeout_at(deadline, inbox.recv()).await else { break };
            bytes += entry.bytes;
            if bytes > limits.bytes { carried = Some(entry) } else { batch.push(entry) }
        }
        batch.retain(|entry| !entry.answer.is_closed());
        if !batch.is_empty() {
            let call = call.clone();
            tokio::spawn(async move {
                send(batch, call).await;
                drop(permit);
            });
        }
    }
}

async fn send<T, R>(batch: Vec<Entry<T, R>>, call: Call<T, R>) {
    let (items, answers): (Vec<_>, Vec<_>) =
        batch.into_iter().map(|entry| (entry.item, entry.answer)).unzip();
    match call(items).await {
        Ok(results) => answers.into_iter().zip(results).for_each(|(answer, one)| drop(answer.send(Ok(one)))),
        Err(error) => answers.into_iter().for_each(|answer| drop(answer.send(Err(error.clone())))),
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    const LIMITS: BatchLimits = BatchLimits { entries: 3, bytes: 10, linger: Duration::from_millis(200) };

    #[tokio::test]
    async fn a_batch_ends_at_its_count_or_before_its_size() {
        let batcher = Batcher::new(LIMITS, async |items: Vec<usize>| Ok(vec![items.clone(); items.len()]));
        let sizes = [1, 2, 3, 4, 6, 11, 5];
        let answers = join_all(sizes.map(|size| batcher.submit(size, size))).await;
        let mut batches: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
        batches.dedup();
        assert_eq!(batches, [vec![1, 2, 3], vec![4, 6], vec![11], vec![5]]);
    }

    #[tokio::test]
    async fn an_entry_without_a_result_is_not_a_success() {
        let batcher = Batcher::new(LIMITS, async |_: Vec<()>| Ok(vec![()]));
        let (first, second) = tokio::join!(batcher.submit((), 0), batcher.submit((), 0));
        assert!(first.is_ok() && matches!(second, Err(Error::Unavailable(_))));
    }
}
