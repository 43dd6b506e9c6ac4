//! Lets many commands share one commit: whatever arrives during a commit goes into the next.

use std::collections::VecDeque;

use tokio::sync::{mpsc, oneshot};

use crate::{Error, Result};

const MAX_COMMANDS: usize = 512;
const MAX_BYTES: usize = 8 << 20;

/// Applies commands together.
pub(crate) trait Commit: Send + Sync + 'static {
    type Command: Send + Sync + 'static;
    type Output: Send + 'static;

    /// Roughly what the command adds to a statement.
    fn bytes(command: &Self::Command) -> usize;

    /// Gives each command's result in order, or `None` where another process wrote its record first.
    fn commit(
        &self,
        commands: &[&Self::Command],
    ) -> impl Future<Output = Result<Results<Self::Output>>> + Send;
}

pub(crate) type Results<T> = Vec<Option<Result<T>>>;

type Pending<C> = (<C as Commit>::Command, oneshot::Sender<Result<<C as Commit>::Output>>);

/// Its queue needs no bound, because every caller waits for its answer.
pub(crate) struct Batcher<C: Commit>(mpsc::UnboundedSender<Pending<C>>);

impl<C: Commit> Clone for Batcher<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Commit> Batcher<C> {
    pub(crate) fn spawn(committer: C) -> Self {
        let (sender, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run(committer, receiver));
        Self(sender)
    }

    /// The command is applied even if this future is dropped.
    pub(crate) async fn apply(&self, command: C::Command) -> Result<C::Output> {
        let (answer, answered) = oneshot::channel();
        let _ = self.0.send((command, answer));
        answered.await.unwrap_or_else(|_| Err(Error::Unavailable("the process is stopping".into())))
    }
}

async fn run<C: Commit>(committer: C, mut incoming: mpsc::UnboundedReceiver<Pending<C>>) {
    let mut queue = VecDeque::new();
    loop {
        if queue.is_empty() {
            let Some(first) = incoming.recv().await else { return };
            queue.push_back(first);
        }
        queue.extend(std::iter::from_fn(|| incoming.try_recv().ok()));
        let mut bytes = 0;
        let fits = |(command, _): &&Pending<C>| {
            let had_room = bytes < MAX_BYTES;
            bytes += C::bytes(command);
            had_room
        };
        let commands: Vec<_> =
            queue.iter().take(MAX_COMMANDS).take_while(fits).map(|(command, _)| command).collect();
        match committer.commit(&commands).await {
            Ok(results) => {
                let batch: Vec<_> = queue.drain(..results.len()).zip(results).collect();
                for ((command, answer), result) in batch.into_iter().rev() {
                    match result {
                        Some(result) => drop(answer.send(result)),
                        None => queue.push_front((command, answer)),
                    }
                }
            }
            // Those behind would each wait out the same outage, so they hear of it now.
            Err(error) => queue.drain(..).for_each(|(_, answer)| drop(answer.send(Err(error.clone())))),
        }
    }
}
