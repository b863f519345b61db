//! The log within its budgets: trimming, spilling, and what is given up when there is no room.

use std::path::PathBuf;

use undying_integration_tests::{
    Outcome, Run, Stepper, Transport, Usage, on_both_transports, program, program_built_with,
    undying,
};

use crate::snapshots::FROM_SNAPSHOT;

const RANKS: u32 = 2;
const MIB: u64 = 1 << 20;
const NO_ROOM: &str = "no room for the log";

on_both_transports!(
    memory_stays_flat_and_a_rank_still_recovers_alone,
    a_rank_with_threads_is_told_once_and_recovers_from_disk,
    past_the_disk_budget_the_job_goes_on_and_regains_its_snapshots,
    a_sender_does_not_run_away_from_a_slow_receiver,
);

/// Each round, each rank sends `messages` of `kib`.
pub fn traffic(kib: u32, messages: u32) -> Run {
    Run::new(RANKS, program("traffic.c")).args([kib, messages].map(|count| count.to_string()))
}

fn threaded() -> PathBuf {
    program_built_with(&["cc", "-fopenmp"], "traffic.c")
}

/// A mebibyte a round from ranks that cannot be snapshotted.
fn threaded_traffic(run: Run) -> Run {
    run.arg(threaded()).args(["256", "4"]).env("OMP_WAIT_POLICY", "passive")
}

fn launcher() -> Run {
    Run::bare(undying()).options(["run", "-n", "2"])
}

/// The launcher, in a mount namespace with a file system of `size` on `directory`.
fn launcher_with_small(directory: &str, size: &str) -> Run {
    let script = format!(
        r#"mkdir -p {directory} && mount -t tmpfs -o size={size} small {directory} && exec "$@""#
    );
    let unshare =
        Run::bare("unshare").options(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
    // There we are root, and so must not use the real user's cache.
    unshare
        .options(["sh", "-c", r#"XDG_CACHE_HOME="$TMPDIR" exec "$@""#, "sh"])
        .option(undying())
        .options(["run", "-n", "2"])
}

/// The job's output is that of a run without faults, and only the `restarted` ranks went back.
#[track_caller]
pub fn assert_clean(job: Stepper, run: Run, restarted: &[u32]) -> Outcome {
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    assert_eq!(outcome.restarted_ranks(), restarted, "{outcome}");
    outcome.assert_never_says("restarting the whole job");
    outcome
}

fn peak_over(job: &mut Stepper, rounds: usize) -> Usage {
    (0..rounds).fold(Usage::default(), |peak, _| {
        job.advance(1);
        peak.max(job.usage())
    })
}

fn memory_stays_flat_and_a_rank_still_recovers_alone(transport: Transport) {
    let run = traffic(128, 64).transport(transport).options(["--log-memory", "32MiB"]);
    let mut job = Stepper::start(&run);
    let early = peak_over(&mut job, 20);
    let late = peak_over(&mut job, 80);
    assert!(late.log <= RANKS as u64 * 40 * MIB, "{late:?}");
    assert!(late.processes <= early.processes + 8 * MIB, "{early:?}, then {late:?}");
    // The ranks have sent 1.6 GiB.
    assert!(late.disk <= 400 * MIB, "{late:?}");
    assert!(job.kill(1, "traffic").contains(FROM_SNAPSHOT));
    assert_clean(job, traffic(128, 64), &[1]);
}

fn a_rank_with_threads_is_told_once_and_recovers_from_disk(transport: Transport) {
    let run = threaded_traffic(launcher()).transport(transport).options(["--log-memory", "4MiB"]);
    let mut job = Stepper::start(&run);
    job.advance_until(|job| job.stderr().contains("it has threads").then_some(()));
    let usage = peak_over(&mut job, 60);
    assert!(usage.disk > 80 * MIB && usage.log < 40 * MIB, "{usage:?}");
    assert!(job.kill(0, "traffic").contains("from the start"));
    let outcome = assert_clean(job, run, &[0]);
    assert_eq!(outcome.stderr.matches("it has threads").count(), 1, "{outcome}");
}

/// No snapshot can be taken in the middle of a send, and this one is larger than both budgets.
fn past_the_disk_budget_the_job_goes_on_and_regains_its_snapshots(transport: Transport) {
    let burst = traffic(16 << 10, 4).arg("burst");
    let run =
        burst.clone().transport(transport).options(["--log-memory", "2MiB", "--log-disk", "2MiB"]);
    let mut job = Stepper::start(&run);
    job.wait_for_stderr(NO_ROOM, 1);
    job.next_snapshot(1);
    assert!(job.kill(1, "traffic").contains(FROM_SNAPSHOT));
    let outcome = assert_clean(job, burst, &[1]);
    assert_eq!(outcome.stderr.matches(NO_ROOM).count(), 1, "{outcome}");
}

#[test]
fn on_a_full_disk_the_job_goes_on_and_a_kill_restarts_it_whole() {
    let run =
        threaded_traffic(launcher_with_small("scratch", "4m")).options(["--scratch", "scratch"]);
    let mut job = Stepper::start(&run.options(["--log-memory", "4MiB", "--log-disk", "1GiB"]));
    let usage = peak_over(&mut job, 60);
    assert!(usage.log < 40 * MIB, "{usage:?}");
    assert!(job.kill(1, "traffic").contains("restarting the whole job"));
    let (outcome, clean) = job.finish_beside(traffic(256, 4));
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    outcome.assert_says(&[NO_ROOM, "No space left on device"]);
    assert_eq!(outcome.stderr.matches(NO_ROOM).count(), 1, "{outcome}");
}

#[test]
fn the_log_is_not_limited_by_dev_shm() {
    let run = threaded_traffic(launcher_with_small("/dev/shm", "64m"))
        .options(["--log-memory", "256MiB"]);
    let mut job = Stepper::start(&run);
    job.advance(80);
    assert!(job.usage().log > 128 * MIB, "{:?}", job.usage());
    job.kill(1, "traffic");
    assert_clean(job, traffic(256, 4), &[1]);
}

/// Unchecked, the sender would be through its 768 MiB before the receiver had read a quarter.
fn a_sender_does_not_run_away_from_a_slow_receiver(transport: Transport) {
    let outcome = traffic(512, 1536).arg("slow").transport(transport).stdin("a").succeed();
    let through: Vec<_> =
        outcome.stderr.lines().filter(|line| line.ends_with("is through")).collect();
    assert_eq!(through, ["rank 1 is through", "rank 0 is through"]);
}
