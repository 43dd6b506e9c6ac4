//! One connection to a node of the broker, made on first use and again whenever it is found lost.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use lapin::protocol::constants::REPLY_SUCCESS;
use lapin::protocol::{AMQPErrorKind, AMQPHardError, AMQPSoftError};
use lapin::{Channel, Connection, ErrorKind};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::address::Address;
use crate::{Error, driven};

/// The longest wait for the broker's answer to anything.
pub(super) const TIMEOUT: Duration = Duration::from_secs(10);
/// For all nodes together. Shorter, so that callers learn the cause rather than run out of time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a node has to itself, before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a failure to connect stands as the answer, so that many callers make one attempt.
const FAILURE_STANDS: Duration = Duration::from_millis(100);
const SILENT: &str = "it does not answer";
const WITHHELD: &str = "cannot connect. The cause is not shown, as it could quote a password: the URL has an @ \
                        after its host. Percent-encode the password and the virtual host";

pub(super) struct Link {
    nodes: Arc<[Address]>,
    /// The node of the latest connection.
    current: AtomicUsize,
    /// Shown in the broker's list of connections.
    name: &'static str,
    state: Mutex<State>,
}

enum State {
    Unused,
    Open { connection: Arc<Connection>, since: Instant },
    Failed(Instant, Error),
    Closed,
}

impl Link {
    pub(super) fn new(nodes: Arc<[Address]>, name: &'static str) -> Arc<Self> {
        Arc::new(Self { nodes, current: 0.into(), name, state: Mutex::new(State::Unused) })
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let mut state = self.state.lock().await;
        let first = match &*state {
            State::Open { connection, .. } if connection.status().connected() => {
                return Ok(connection.clone());
            }
            State::Failed(when, error) if when.elapsed() < FAILURE_STANDS => return Err(error.clone()),
            State::Closed => return Err(driven::closed()),
            State::Unused => 0,
            // The node that was lost comes last.
            State::Open { .. } | State::Failed(..) => self.current.load(Relaxed) + 1,
        };
        let connected = self.connect(first).await;
        *state = match &connected {
            Ok(connection) => State::Open { connection: connection.clone(), since: Instant::now() },
            Err(error) => State::Failed(Instant::now(), error.clone()),
        };
        connected
    }

    /// Tries each node from `first` on, and keeps the first that answers.
    async fn connect(&self, first: usize) -> Result<Arc<Connection>, Error> {
        let (count, deadline) = (self.nodes.len(), Instant::now() + CONNECT_TIMEOUT);
        let head_start = HEAD_START.min(CONNECT_TIMEOUT.div_f64(2.0 * count as f64));
        let mut untried = (first..first + count).map(|index| index % count);
        let (mut attempts, mut failures) = (FuturesUnordered::new(), Vec::new());
        while failures.len() < count {
            attempts.extend(untried.next().map(|index| self.attempt(index, deadline)));
            tokio::select! {
                Some((index, result)) = attempts.next() => match result {
                    Ok(connection) => {
                        self.current.store(index, Relaxed);
                        if self.has_other_nodes() {
                            tracing::info!(node = self.node().name, link = self.name, "connected to RabbitMQ");
                        }
                        return Ok(connection.into());
                    }
                    Err(error) => failures.push((index, error)),
                },
                () = sleep(head_start) => {}
            }
        }
        // In a fixed order, so that the same failure reads the same each time.
        failures.sort_by_key(|(index, _)| *index);
        let text = failures.iter().map(|(_, error)| error.to_string()).collect::<Vec<_>>().join("; ");
        let all_refuse = failures.iter().all(|(_, error)| matches!(error, Error::Refused(_)));
        Err(if all_refuse { Error::Refused(text) } else { Error::Unavailable(text) })
    }

    /// A task makes the attempt, so that one that loses still ends its handshake and closes its connection.
    async fn attempt(&self, index: usize, deadline: Instant) -> (usize, Result<Connection, Error>) {
        let (node, name) = (&self.nodes[index], self.name);
        let owned = node.clone();
        let connected = tokio::spawn(timeout_at(deadline, async move { owned.connect(name).await })).await;
        let result = match connected {
            Ok(Ok(Ok(connection))) => Ok(connection),
            Ok(Ok(Err(error))) if node.may_be_misread => Err(match explain(node, &error) {
                Error::Refused(_) => Error::Refused(describe(node, WITHHELD)),
                _ => Error::Unavailable(describe(node, WITHHELD)),
            }),
            Ok(Ok(Err(error))) => Err(explain(node, &error)),
            Ok(Err(_)) | Err(_) => Err(Error::Unavailable(describe(node, SILENT))),
        };
        (index, result)
    }

    /// A new channel, which closes when its last clone is dropped.
    pub(super) async fn channel(&self) -> Result<Channel, Error> {
        self.call(self.connection().await?.create_channel()).await
    }

    /// Waits for the broker's answer, though not for ever.
    pub(super) async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T, Error> {
        self.wait(call, SILENT).await?.map_err(|error| self.explain(&error))
    }

    /// Fails with `why` if the answer is overdue, and then moves on to another node if there is one.
    pub(super) async fn wait<T>(&self, answer: impl Future<Output = T>, why: &str) -> Result<T, Error> {
        let asked = Instant::now();
        timeout(TIMEOUT, answer).await.map_err(|_| {
            self.leave_node(asked);
            self.unavailable(why)
        })
    }

    /// A node that is cut off from its peers confirms nothing, yet its heartbeats keep the connection open.
    ///
    /// A connection stays if it is newer than what was `asked`, or blocked, since an alarm holds on every node.
    fn leave_node(&self, asked: Instant) {
        if self.has_other_nodes()
            && let Ok(State::Open { connection, since }) = self.state.try_lock().as_deref()
            && *since < asked
            && !connection.status().blocked()
        {
            let connection = connection.clone();
            tokio::spawn(timeout(CLOSE_TIMEOUT, async move {
                connection.close(REPLY_SUCCESS, "moving to another node".into()).await
            }));
        }
    }

    pub(super) fn has_other_nodes(&self) -> bool {
        self.nodes.len() > 1
    }

    pub(super) async fn close(&self) {
        let closing = async {
            let state = std::mem::replace(&mut *self.state.lock().await, State::Closed);
            if let State::Open { connection, .. } = state {
                let _ = connection.close(REPLY_SUCCESS, "shutting down".into()).await;
            }
        };
        let _ = timeout(CLOSE_TIMEOUT, closing).await;
    }

    pub(super) fn silent(&self) -> Error {
        self.unavailable(SILENT)
    }

    pub(super) fn unavailable(&self, why: &str) -> Error {
        Error::Unavailable(describe(self.node(), why))
    }

    pub(super) fn explain(&self, error: &lapin::Error) -> Error {
        explain(self.node(), error)
    }

    fn node(&self) -> &Address {
        &self.nodes[self.current.load(Relaxed)]
    }
}

fn explain(node: &Address, error: &lapin::Error) -> Error {
    let ErrorKind::ProtocolError(said) = error.kind() else {
        return Error::Unavailable(describe(node, &error.to_string()));
    };
    let text = describe(node, said.get_message().as_str());
    match said.kind() {
        // Too many connections or channels, for now.
        AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) if text.contains("reached") => {
            Error::Unavailable(text)
        }
        AMQPErrorKind::Soft(AMQPSoftError::ACCESSREFUSED)
        | AMQPErrorKind::Hard(AMQPHardError::NOTALLOWED) => Error::Refused(text),
        _ => Error::Unavailable(text),
    }
}

fn describe(node: &Address, what: &str) -> String {
    format!("RabbitMQ at {}: {what}", node.name)
}

/// Why the broker closed a channel, if that is what happened, and in what words.
pub(super) fn channel_exception(error: &lapin::Error) -> Option<(&AMQPSoftError, &str)> {
    let ErrorKind::ProtocolError(said) = error.kind() else { return None };
    let AMQPErrorKind::Soft(code) = said.kind() else { return None };
    Some((code, said.get_message().as_str()))
}

/// The broker also says "not found" of a queue that exists on a node that is down.
pub(super) fn is_missing(error: &lapin::Error) -> bool {
    matches!(channel_exception(error), Some((AMQPSoftError::NOTFOUND, text))
        if text.contains("no queue") || text.contains("no exchange"))
}
