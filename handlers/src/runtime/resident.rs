//! A process that serves many calls, and whose output belongs to whichever is open.

use std::io;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::process::Child;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::lock;
use crate::process::{self, Group, Program};
use crate::transcript::{Sink, Transcript};

/// Dropping it kills the process and all that it started.
pub(super) struct Resident {
    shared: Arc<Shared>,
    _supervisor: AbortOnDropHandle<()>,
}

struct Shared {
    group: Arc<Group>,
    is_killed: AtomicBool,
    ending: watch::Sender<Option<String>>,
    output: pipe::Receiver,
    audience: Mutex<Audience>,
}

struct Audience {
    open: Vec<(u64, Sink)>,
    /// Where output goes until a call opens or closes. After the last call, that is still the call's.
    current: Option<Sink>,
}

impl Audience {
    fn hear(&mut self, bytes: &[u8]) {
        let sink = self.current.get_or_insert_with(|| match &self.open[..] {
            [(_, only)] => only.clone(),
            several => Sink::shared_by(several.iter().map(|(_, sink)| sink)),
        });
        sink.push(bytes);
    }
}

impl Resident {
    pub(super) fn start(program: &Program, stdin: Stdio) -> Result<Self, String> {
        let pipes = || {
            let (reader, writer) = io::pipe()?;
            Ok((pipe::Receiver::from_owned_fd(reader.into())?, writer.try_clone()?, writer))
        };
        let (output, stdout, stderr) =
            pipes().map_err(|error: io::Error| format!("Cannot open a pipe: {error}"))?;
        let (child, group) = program.spawn(stdin, stdout.into(), stderr.into())?;
        let shared = Arc::new(Shared {
            group,
            is_killed: AtomicBool::new(false),
            ending: watch::Sender::new(None),
            output,
            audience: Mutex::new(Audience { open: Vec::new(), current: None }),
        });
        let supervisor = tokio::spawn(Arc::clone(&shared).supervise(child));
        Ok(Self { shared, _supervisor: AbortOnDropHandle::new(supervisor) })
    }

    pub(super) fn open(&self, call: u64, transcript: &Transcript) {
        transcript.control.attach(&self.shared.group);
        let mut audience = lock(&self.shared.audience);
        audience.open.push((call, Sink::clone(transcript)));
        audience.current = None;
    }

    /// Takes in what the call printed before its result, which came by another way.
    pub(super) fn close(&self, call: u64) {
        let mut audience = lock(&self.shared.audience);
        process::drain(&self.shared.output, |bytes| audience.hear(bytes));
        let closed = audience.open.extract_if(.., |(id, _)| *id == call).next();
        audience.current = closed.map(|(_, sink)| sink).filter(|_| audience.open.is_empty());
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.shared.is_killed.load(Ordering::Acquire)
    }

    pub(super) fn kill(&self) {
        self.shared.kill();
    }

    /// Waits for the process to end. The text completes "The handler …".
    pub(super) fn ended(&self) -> impl Future<Output = String> + use<> {
        let mut ending = self.shared.ending.subscribe();
        async move {
            let how = ending.wait_for(Option::is_some).await;
            how.ok().and_then(|how| how.clone()).unwrap_or_else(|| "was stopped".to_owned())
        }
    }

    /// Gives the process `grace` to end by itself.
    pub(super) async fn stop(&self, grace: Duration) -> String {
        let _ = tokio::time::timeout(grace, self.ended()).await;
        self.kill();
        self.ended().await
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Shared {
    fn kill(&self) {
        self.is_killed.store(true, Ordering::Release);
        self.group.kill();
    }

    async fn supervise(self: Arc<Self>, mut child: Child) {
        let status = tokio::select! {
            status = child.wait() => status,
            () = self.listen() => child.wait().await,
        };
        self.kill();
        let mut audience = lock(&self.audience);
        process::drain(&self.output, |bytes| audience.hear(bytes));
        self.ending.send_replace(Some(process::describe(status)));
    }

    async fn listen(&self) {
        let mut chunk = vec![0; 16 << 10];
        while self.output.readable().await.is_ok() {
            // A flood of output must not keep other tasks from running.
            tokio::task::coop::consume_budget().await;
            // Reading under the lock keeps these bytes in order with those that `close` takes.
            let mut audience = lock(&self.audience);
            match self.output.try_read(&mut chunk) {
                Ok(read @ 1..) => audience.hear(&chunk[..read]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return,
            }
        }
    }
}
