//! Runs the programs that `make test` installs.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tokio::net::TcpStream;

use crate::support::until;

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run `make test`"))
}

pub(crate) fn python_program(name: &str) -> PathBuf {
    let path = Path::new(&variable("STACKHAND_TEST_PEERS")).join("venv/bin").join(name);
    assert!(path.exists(), "{name} is not installed: run `make test`");
    path
}

/// Runs a script to its end, and returns what it printed.
pub(crate) async fn python(script: &str, arguments: &[&str]) -> String {
    let mut command = tokio::process::Command::new(python_program("python"));
    let output = command.args(["-c", script]).args(arguments).kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// A command whose process ends with the thread that starts it, even if the tests are killed outright.
pub(crate) fn tethered(program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    command.arg("--pdeathsig=KILL").arg(program);
    command
}

/// A server that is killed when this is dropped.
pub(crate) struct Server(Child);

impl Server {
    pub(crate) async fn start(command: &mut Command, folder: &Path, port: u16) -> Self {
        let path = folder.join("server.log");
        let log = File::create(&path).unwrap();
        command.current_dir(folder).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut server = Self(command.spawn().unwrap());
        until("the server listens", async || {
            assert!(server.0.try_wait().unwrap().is_none(), "{}", std::fs::read_to_string(&path).unwrap());
            TcpStream::connect(("127.0.0.1", port)).await.is_ok()
        })
        .await;
        server
    }

    /// Lets it shut down in good order.
    pub(crate) async fn stop(mut self) {
        self.signal("TERM");
        until("the server has ended", async || self.0.try_wait().unwrap().is_some()).await;
    }

    pub(crate) fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
