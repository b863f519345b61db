//! What only Undying has: its warm-up, its daemons, its growth and its log, seen from outside a job.

use std::fs::{self, File};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use undying_integration_tests::{Job, Run};
use undying_log::{Host, Reader, Role};
use undying_os::machine::field;
use undying_protocol::stream::{StreamId, StreamReader};
use undying_protocol::{Position, Rank};

use super::Samples;
use super::cases::{KIB, MIB, bytes};
use super::contenders::Contender;
use super::targets::Verdict;
use crate::Result;

const MOST_LOST_SECONDS: f64 = 0.3;
const MOST_DAEMON_BYTES: u64 = 3_000_000;
/// Ten, and a fifth more for noise: linear growth would otherwise miss every other time.
const MOST_GROWTH: f64 = 12.0;
/// Longer than the interval after which a daemon asks for a snapshot.
const IDLE_SPAN: Duration = Duration::from_secs(2);

/// Runs `probes.c`. Returns what `look` saw while it was held, and the seconds that it printed.
fn probe<T>(
    (ranks, work, count): (u32, &str, usize),
    look: impl FnOnce(&Job) -> Result<T>,
) -> Result<(T, f64)> {
    let run = Run::bare(Contender::Undying.launcher()).options(["run", "-n", &ranks.to_string()]);
    let run = run.arg(Contender::Undying.built("probes.c")).args([work, &count.to_string()]);
    let job = run.start();
    job.wait_for_stdout("held");
    let seen = look(&job)?;
    let printed = job.succeed().stdout;
    Ok((seen, printed.lines().last().unwrap_or_default().parse()?))
}

fn median(runs: u32, mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
    Ok(Samples::new((0..runs).map(|_| measure()).collect::<Result<_>>()?).median())
}

pub fn warming(runs: u32) -> Result<Vec<Verdict>> {
    let mut losses = Vec::new();
    for size in [64 * KIB, MIB, 16 * MIB, 64 * MIB] {
        losses.push((size, median(runs, || Ok(probe((2, "warming", size), |_| Ok(()))?.1))?));
    }
    let found = losses.iter().map(|&(size, loss)| format!("{loss:.2} s at {}", bytes(size)));
    Ok(vec![Verdict {
        work: "Warming up a ping-pong".into(),
        target: format!("at most {MOST_LOST_SECONDS} s lost"),
        found: found.collect::<Vec<_>>().join(", "),
        is_met: losses.iter().all(|&(_, loss)| loss <= MOST_LOST_SECONDS),
    }])
}

pub fn idle(_: u32) -> Result<Vec<Verdict>> {
    let ((wakeups, own), _) = probe((2, "ring", 1000), |job| {
        let pid = job.daemon(1).pid;
        let number = |file: &str, name: &str| -> Result<u64> {
            let table = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
            Ok(field(&table, name).ok_or_else(|| format!("{file} has no {name}"))?)
        };
        sleep(IDLE_SPAN);
        let before = number("status", "voluntary_ctxt_switches:")?;
        sleep(IDLE_SPAN);
        let wakeups = number("status", "voluntary_ctxt_switches:")? - before;
        let private = |kind| number("smaps_rollup", kind);
        Ok((wakeups, (private("Private_Clean:")? + private("Private_Dirty:")?) << 10))
    })?;
    Ok(vec![Verdict {
        work: "An idle daemon".into(),
        target: "no wake-ups; under 3 MB of its own".into(),
        found: format!("{wakeups} in {IDLE_SPAN:?}; {:.2} MB", own as f64 / 1e6),
        is_met: wakeups == 0 && own < MOST_DAEMON_BYTES,
    }])
}

pub fn growth(runs: u32) -> Result<Vec<Verdict>> {
    let steps = [
        ("ranks, from 8", [(8, "ring", 5000), (80, "ring", 5000)]),
        ("pending messages, from 100,000", [(2, "pending", 100_000), (2, "pending", 1_000_000)]),
        ("communicators, from 5,000", [(2, "communicators", 5000), (2, "communicators", 50_000)]),
    ];
    let verdict = |(what, works): (&str, [_; 2])| {
        let mut memory = [0.0; 2];
        let mut time_of = |index: usize| {
            median(runs, || {
                let (used, seconds) = probe(works[index], |job| Ok(job.usage().total()))?;
                memory[index] = f64::max(memory[index], used as f64);
                Ok(seconds)
            })
        };
        let (time, memory) = (time_of(1)? / time_of(0)?, memory[1] / memory[0]);
        Ok(Verdict {
            work: format!("Ten times the {what}"),
            target: format!("ten times the time and memory; {MOST_GROWTH} with noise"),
            found: format!("{time:.1} times the time, {memory:.1} times the memory"),
            is_met: time.max(memory) <= MOST_GROWTH,
        })
    };
    steps.into_iter().map(verdict).collect()
}

pub fn polls(_: u32) -> Result<Vec<Verdict>> {
    let logged = |count| probe((1, "polls", count), logged_bytes).map(|(bytes, _)| bytes);
    let added = logged(1_000_000)? - logged(0)?;
    Ok(vec![Verdict {
        work: "A million empty polls".into(),
        target: "one record in the log".into(),
        found: format!("{added} bytes"),
        is_met: added <= 8,
    }])
}

/// The bytes in every stream of a job of one rank.
fn logged_bytes(job: &Job) -> Result<i64> {
    let listings = undying_os::process::tree(job.launcher_pid()).into_iter();
    let listings = listings.filter_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")).ok());
    let is_log =
        |target: std::path::PathBuf| target.to_string_lossy().contains("memfd:undying-log");
    let mut descriptors = listings.flatten().flatten().map(|entry| entry.path());
    let path =
        descriptors.find(|path| path.read_link().is_ok_and(is_log)).ok_or("no log is open")?;
    let host = Arc::new(Host::attach(&File::open(path)?, Role::Observer)?);
    let size = |stream| {
        let (mut reader, mut end) = (Reader::new(host.clone(), Rank(0), stream), Position::START);
        while let Some(record) = reader.record(end) {
            end = record.end();
        }
        end.0 as i64
    };
    Ok(StreamId::all(1).map(size).sum())
}
