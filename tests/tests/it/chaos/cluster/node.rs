//! A server's process on a host of its own.

use std::fs::File;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::network::Host;
use crate::support::{PATIENCE, Sandbox, repository};

pub(super) struct Node {
    pub(super) host: Host,
    pub(super) folder: PathBuf,
    port: u16,
    child: Option<Child>,
}

impl Node {
    /// Its log lies beside its folder, among the files that a failed run keeps.
    pub(super) fn new(sandbox: &Sandbox, host: Host, port: u16, extra_configuration: &str) -> Self {
        let name = format!("server-{}-{port}", host.address());
        sandbox.write(&format!("{name}/extra.conf"), extra_configuration);
        Self { host, folder: sandbox.path(name), port, child: None }
    }

    /// Runs a script of `tests/peers`. `adjust` may add to its arguments and its environment.
    pub(super) fn spawn(&mut self, script: &str, adjust: impl FnOnce(&mut Command) -> &mut Command) {
        let log = File::options().create(true).append(true).open(self.folder.with_added_extension("log"));
        let (log, launcher) = (log.unwrap(), self.host.launcher());
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).arg(repository("tests/peers").join(script));
        command.arg(&self.folder).arg(self.port.to_string());
        command.env("STACKHAND_TEST_BIND", self.host.address().to_string());
        command.stdout(log.try_clone().unwrap()).stderr(log).kill_on_drop(true);
        self.child = Some(adjust(&mut command).spawn().unwrap());
    }

    #[track_caller]
    pub(super) fn assert_runs(&mut self) {
        if let Some(status) = self.child.as_mut().unwrap().try_wait().unwrap() {
            let log = std::fs::read_to_string(self.folder.with_added_extension("log")).unwrap();
            let lines: Vec<_> = log.lines().collect();
            panic!(
                "the server on {:?} ended, {status}\n{}",
                self.host,
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }

    pub(super) async fn end_with(&mut self, signal: Signal) {
        self.assert_runs();
        let mut child = self.child.take().unwrap();
        kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
        timeout(PATIENCE, child.wait()).await.expect("the server does not end").unwrap();
    }
}
