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

/// A freeze can fall between a worker's look at its lease and the handler's step, and no worker can
/// help that. This dates the first line after each freeze back to it, if it is such a step: the end
/// of a call, or the start of one that goes no further. Returns the journal, and how many it moved.
pub(super) fn date_frozen_steps(journal: &str, halts: &[Halt]) -> (String, usize) {
    /// Longer than a signal takes, and shorter than any freeze.
    const SIGNAL_MICROS: u64 = 1_000_000;
    let mut lines: Vec<Value> = journal.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let mut moved = 0;
    for halt in halts {
        let at = halt.at.duration_since(UNIX_EPOCH).unwrap().as_micros() as u64;
        let is_after =
            |line: &Value| line["Pid"] == halt.pid && line["Micros"].as_u64() > Some(at + SIGNAL_MICROS);
        let Some(first) = lines.iter().position(is_after) else { continue };
        let is_same_call =
            |line: &Value| ["Pid", "RequestId", "Attempt"].iter().all(|key| line[key] == lines[first][key]);
        if lines[first]["Event"] == "end" || !lines[first + 1..].iter().any(is_same_call) {
            lines[first]["Micros"] = (at + 1).into();
            moved += 1;
        }
    }
    (lines.iter().map(|line| format!("{line}\n")).collect(), moved)
}

#[test]
fn only_one_step_a_freeze_is_dated_back() {
    let line = |(event, id, seconds): (&str, &str, u64)| {
        let line = serde_json::json!({"Event": event, "RequestId": id, "Pid": 1, "Attempt": 1, "Micros": seconds * 1_000_000});
        format!("{line}\n")
    };
    let halts = [Halt { pid: 1, at: UNIX_EPOCH + Duration::from_secs(10) }];
    let seconds = |lines: [(&str, &str, u64); 2]| {
        let (dated, _) = date_frozen_steps(&lines.map(line).concat(), &halts);
        let micros = |line: &str| serde_json::from_str::<Value>(line).unwrap()["Micros"].as_u64().unwrap();
        dated.lines().map(|line| micros(line) / 1_000_000).collect::<Vec<_>>()
    };
    assert_eq!(seconds([("start", "a", 15), ("start", "b", 15)]), [10, 15]);
    assert_eq!(seconds([("end", "a", 15), ("end", "b", 15)]), [10, 15]);
    assert_eq!(seconds([("start", "a", 15), ("end", "a", 16)]), [15, 16]);
}
