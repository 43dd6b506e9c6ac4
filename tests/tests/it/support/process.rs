use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::PathBuf;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::process::{Child, Command};

use super::{Api, PATIENCE, eventually, http, until};

/// A running dispatcher or worker. Dropping it kills it, and a failing test prints its log.
pub(crate) struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
    /// Where it listens.
    pub(crate) url: String,
    pub(crate) pid: u32,
}

impl Process {
    pub(super) async fn spawn(mut command: Command, log: PathBuf) -> Self {
        let child =
            command.stderr(File::options().create(true).append(true).open(&log).unwrap()).spawn().unwrap();
        let mut process = Self { command, pid: child.id().unwrap(), child, log, url: String::new() };
        process.find_address(0).await;
        process
    }

    /// Kills it if it still runs, and starts it again. Its log goes on.
    pub(crate) async fn restart(&mut self) {
        self.kill().await;
        let earlier = std::fs::metadata(&self.log).unwrap().len();
        self.child = self.command.spawn().unwrap();
        self.pid = self.child.id().unwrap();
        self.find_address(earlier).await;
    }

    async fn find_address(&mut self, from: u64) {
        // `dev` may listen for its worker too, and its dispatcher comes last.
        let is_worker = self.command.as_std().get_args().any(|word| word == "worker");
        let listening = if is_worker { "worker is listening" } else { "dispatcher is listening" };
        self.url = eventually("the process to listen", async || {
            let has_exited = self.has_exited();
            let log = self.log_from(from);
            let line =
                log.split_inclusive('\n').find(|line| line.contains(listening) && line.ends_with('\n'));
            // A poison message may kill it at once, and the address is all that is asked for here.
            assert!(line.is_some() || !has_exited, "the process did not start: {log}");
            Some(format!("http://{}", serde_json::from_str::<Value>(line?).unwrap()["address"].as_str()?))
        })
        .await;
    }

    pub(crate) fn api(&self) -> Api {
        Api::new(&self.url)
    }

    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    fn log_from(&self, offset: u64) -> String {
        let mut file = File::open(&self.log).unwrap();
        file.seek(SeekFrom::Start(offset)).unwrap();
        std::io::read_to_string(file).unwrap_or_default()
    }

    /// The answer of `/readyz`, or null if there is none.
    pub(crate) async fn readiness(&self) -> Value {
        let Ok(response) = http().get(format!("{}/readyz", self.url)).send().await else {
            return Value::Null;
        };
        let status = response.status();
        let Ok(body) = response.json::<Value>().await else { return Value::Null };
        assert_eq!(status, if body["Ready"] == true { 200 } else { 503 });
        body
    }

    pub(crate) async fn until_ready(&self) {
        until("the process to be ready", async || self.readiness().await["Ready"] == true).await;
    }

    pub(crate) async fn metrics(&self) -> String {
        http().get(format!("{}/metrics", self.url)).send().await.unwrap().text().await.unwrap()
    }

    /// The sum of the series that start with `prefix`.
    pub(crate) async fn metric(&self, prefix: &str) -> f64 {
        let text = self.metrics().await;
        let values =
            text.lines().filter(|line| line.starts_with(prefix)).map(|line| line.rsplit(' ').next().unwrap());
        values.map(|value| value.parse::<f64>().unwrap()).sum()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.id() {
            kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
        }
    }

    pub(crate) async fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.exit().await;
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        tokio::time::timeout(PATIENCE, self.child.wait()).await.expect("the process does not exit").unwrap()
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}

/// A zombie has ended, though nobody may be there to collect it.
pub(crate) fn is_alive(pid: &str) -> bool {
    let status = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap();
    !matches!(status.stdout.trim_ascii().first(), None | Some(b'Z'))
}
