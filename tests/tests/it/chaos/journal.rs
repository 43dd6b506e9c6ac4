//! Reads the journal of `Test::Puppet` as calls.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::Value;

#[derive(Debug)]
pub(super) struct Call {
    pub(super) pid: u32,
    pub(super) physical_id: Option<String>,
    pub(super) start: SystemTime,
    /// `None` if the call was stopped, or its worker killed.
    pub(super) end: Option<SystemTime>,
}

/// A SIGKILL or a SIGSTOP.
#[derive(Debug, Clone, Copy)]
pub(super) struct Halt {
    pub(super) pid: u32,
    pub(super) at: SystemTime,
}

/// The calls of each request, by its id.
pub(super) fn read(journal: &str) -> HashMap<String, Vec<Call>> {
    let mut calls: HashMap<String, Vec<Call>> = HashMap::new();
    let mut open = HashMap::new();
    for line in journal.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        let number = |name: &str| line[name].as_u64().unwrap();
        let (request_id, pid) = (line["RequestId"].as_str().unwrap().to_owned(), number("Pid") as u32);
        let at = UNIX_EPOCH + Duration::from_micros(number("Micros"));
        let of_request = calls.entry(request_id.clone()).or_default();
        let attempt = (request_id, pid, number("Attempt"));
        if line["Event"] == "start" {
            open.insert(attempt, of_request.len());
            let physical_id = line["PhysicalResourceId"].as_str().map(str::to_owned);
            of_request.push(Call { pid, physical_id, start: at, end: None });
        } else {
            of_request[open[&attempt]].end = Some(at);
        }
    }
    calls
}

/// Waits for the next call to start, on the worker `pid` or on any, but not for long: the load may
/// have passed it by.
pub(super) async fn next_start(journal: &Path, pid: Option<u32>) {
    let mut file = BufReader::new(std::fs::File::open(journal).unwrap());
    file.seek(SeekFrom::End(0)).unwrap();
    let is_wanted = |line: Value| line["Event"] == "start" && pid.is_none_or(|pid| line["Pid"] == pid);
    let watch = async {
        while !(&mut file).lines().filter_map(|line| serde_json::from_str(&line.ok()?).ok()).any(is_wanted) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let _ = tokio::time::timeout(Duration::from_secs(10), watch).await;
}

impl Call {
    /// The last moment at which the call is known to have been live, if it had `sleep` to do.
    ///
    /// One that reached its end was live throughout, even if it was frozen on the way. One that did
    /// not was live until its worker was halted. If that did not happen in time, then the worker
    /// stopped it, at a moment that the journal does not show.
    pub(super) fn live_until(&self, sleep: Duration, halts: &[Halt]) -> SystemTime {
        let during = self.start..self.start + sleep;
        let halt = || halts.iter().find(|halt| halt.pid == self.pid && during.contains(&halt.at));
        self.end.or_else(|| Some(halt()?.at)).unwrap_or(self.start)
    }
}
