//! Reads the handlers' journal as calls.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::Deserialize;

/// A call that takes longer than this writes a line this often, to show that it makes progress.
pub(super) const STEP: Duration = Duration::from_millis(250);

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Line {
    event: Event,
    micros: u64,
    /// The worker, or its child process.
    pid: u32,
    request_id: String,
    attempt: u32,
    physical_resource_id: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Event {
    Start,
    Step,
    End,
}

#[derive(Debug)]
pub(super) struct Call {
    pub(super) pid: u32,
    pub(super) physical_id: Option<String>,
    pub(super) start: SystemTime,
    last_line: SystemTime,
    /// `None` if the call was stopped, or its worker killed.
    pub(super) end: Option<SystemTime>,
}

/// A SIGKILL or a SIGSTOP.
#[derive(Debug, Clone, Copy)]
pub(super) struct Halt {
    pub(super) pid: u32,
    pub(super) at: SystemTime,
}

pub(super) fn parse(journal: &str) -> Vec<Line> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    journal.lines().map(parse).collect()
}

/// The calls of each request, by its id.
pub(super) fn calls(lines: &[Line]) -> HashMap<&str, Vec<Call>> {
    let mut calls: HashMap<&str, Vec<Call>> = HashMap::new();
    let mut open = HashMap::new();
    for line in lines {
        let (at, of_request) = (line.at(), calls.entry(&line.request_id).or_default());
        if line.event == Event::Start {
            open.insert(line.call(), of_request.len());
            let physical_id = line.physical_resource_id.clone();
            of_request.push(Call { pid: line.pid, physical_id, start: at, last_line: at, end: None });
        } else {
            let call = &mut of_request[open[&line.call()]];
            (call.last_line, call.end) = (at, (line.event == Event::End).then_some(at));
        }
    }
    calls
}

impl Line {
    fn at(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_micros(self.micros)
    }

    fn call(&self) -> (&str, u32, u32) {
        (&self.request_id, self.pid, self.attempt)
    }
}

/// Waits for the next call to start, on the worker `pid` or on any, but not for long: the load may
/// have passed it by.
pub(super) async fn next_start(journal: &Path, pid: Option<u32>) {
    let mut file = BufReader::new(std::fs::File::open(journal).unwrap());
    file.seek(SeekFrom::End(0)).unwrap();
    let is_wanted = |line: Line| line.event == Event::Start && pid.is_none_or(|pid| line.pid == pid);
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
    /// It was live up to its last line, even if it was frozen or suspended on the way, since it went on.
    /// If its worker was halted before the next line was due, it was live until then. Otherwise its
    /// worker suspended or stopped it, at a moment that the journal does not show.
    pub(super) fn live_until(&self, sleep: Duration, halts: &[Halt]) -> SystemTime {
        let during = self.last_line..self.last_line + sleep.min(STEP);
        let halt = || halts.iter().find(|halt| halt.pid == self.pid && during.contains(&halt.at));
        self.end.or_else(|| Some(halt()?.at)).unwrap_or(self.last_line)
    }
}

/// A freeze can fall between a worker's look at its lease and the handler's step, and no worker can
/// help that. This dates the first line after each freeze back to it, if its call goes no further.
/// Returns how many lines it moved.
pub(super) fn date_frozen_steps(lines: &mut [Line], halts: &[Halt]) -> usize {
    /// Longer than a signal takes, and shorter than any freeze.
    const SIGNAL_TIME: Duration = Duration::from_secs(1);
    let mut moved = 0;
    for halt in halts {
        let is_after = |line: &Line| line.pid == halt.pid && line.at() > halt.at + SIGNAL_TIME;
        let Some(first) = lines.iter().position(is_after) else { continue };
        let is_same_call = |line: &Line| line.call() == lines[first].call();
        if lines[first].event == Event::End || !lines[first + 1..].iter().any(is_same_call) {
            lines[first].micros = halt.at.duration_since(UNIX_EPOCH).unwrap().as_micros() as u64 + 1;
            moved += 1;
        }
    }
    moved
}

#[test]
fn only_one_step_a_freeze_is_dated_back() {
    let line = |(event, id, seconds): (&str, &str, u64)| {
        let line = serde_json::json!({"Event": event, "RequestId": id, "Pid": 1, "Attempt": 1, "Micros": seconds * 1_000_000});
        format!("{line}\n")
    };
    let halts = [Halt { pid: 1, at: UNIX_EPOCH + Duration::from_secs(10) }];
    let seconds = |lines: [(&str, &str, u64); 2]| {
        let mut lines = parse(&lines.map(line).concat());
        date_frozen_steps(&mut lines, &halts);
        lines.iter().map(|line| line.micros / 1_000_000).collect::<Vec<_>>()
    };
    assert_eq!(seconds([("start", "a", 15), ("start", "b", 15)]), [10, 15]);
    assert_eq!(seconds([("end", "a", 15), ("end", "b", 15)]), [10, 15]);
    assert_eq!(seconds([("start", "a", 15), ("end", "a", 16)]), [15, 16]);
    assert_eq!(seconds([("step", "a", 15), ("step", "b", 15)]), [10, 15]);
    assert_eq!(seconds([("step", "a", 15), ("step", "a", 16)]), [15, 16]);
}
