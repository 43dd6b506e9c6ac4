//! What processes use, with all their descendants, as Linux's `/proc` tells it.

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

const TICKS_A_SECOND: f64 = 100.0;

struct Stat {
    pid: u32,
    parent: u32,
    /// Its own, and those of the children that it has collected.
    ticks: u64,
}

fn stat(pid: u32) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The name before these may hold spaces.
    let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
    let ticks = fields[11..15].iter().map(|field| field.parse::<u64>().unwrap()).sum();
    Some(Stat { pid, parent: fields[1].parse().unwrap(), ticks })
}

fn families(roots: &[u32]) -> Vec<Stat> {
    let pids =
        fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let (mut found, mut others): (Vec<_>, Vec<_>) =
        pids.filter_map(stat).partition(|it| roots.contains(&it.pid));
    let mut next = 0;
    while let Some(parent) = found.get(next).map(|it| it.pid) {
        found.extend(others.extract_if(.., |it| it.parent == parent));
        next += 1;
    }
    found
}

/// User and system time so far.
pub(crate) fn cpu_seconds(roots: &[u32]) -> f64 {
    families(roots).iter().map(|it| it.ticks as f64).sum::<f64>() / TICKS_A_SECOND
}

/// The proportional set size, in which a page that processes share counts once.
pub(crate) fn memory_mib(roots: &[u32]) -> f64 {
    let kib = |it: &Stat| {
        let text = fs::read_to_string(format!("/proc/{}/smaps_rollup", it.pid)).ok()?;
        text.lines()
            .find_map(|line| line.strip_prefix("Pss:"))?
            .trim_end_matches("kB")
            .trim()
            .parse::<f64>()
            .ok()
    };
    families(roots).iter().filter_map(kib).sum::<f64>() / 1024.0
}

/// Runs `work`, and returns the most memory that the processes held meanwhile, looking four times a second.
pub(crate) async fn with_peak_memory<T>(roots: &[u32], work: impl Future<Output = T>) -> (T, f64) {
    let mut peak = 0.0_f64;
    let mut look = || peak = peak.max(memory_mib(roots));
    let watch = async {
        loop {
            tokio::time::sleep(Duration::from_millis(250)).await;
            look();
        }
    };
    let result = tokio::select! {
        result = work => result,
        never = watch => match never as Infallible {},
    };
    (result, peak.max(memory_mib(roots)))
}
