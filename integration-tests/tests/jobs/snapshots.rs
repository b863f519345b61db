//! Recovery from a parked fork: what it keeps, and what happens when it is missing or dies.

use std::ffi::OsStr;
use std::path::PathBuf;

use undying_integration_tests::{
    Outcome, Run, Signal, Stepper, Transport, on_both_transports, program, python, source,
};

use crate::log_limits::{assert_clean, traffic};

const RANKS: u32 = 2;
pub const FROM_SNAPSHOT: &str = "restarting it from its snapshot";

on_both_transports!(c_keeps_its_files_locks_timers_and_signals);

fn with_table(run: Run) -> Run {
    run.file("table", (0..200_000u32).map(|index| (index % 251) as u8).collect::<Vec<_>>())
}

/// Kills each rank some way past a snapshot, and rank 0 again at once. `files` are each rank's.
fn recovers_from_snapshots(run: Run, name: impl AsRef<OsStr>, files: &[&str]) -> Outcome {
    let run = with_table(run);
    let mut job = Stepper::start(&run);
    job.next_snapshot(0);
    for rank in [1, 0, 0] {
        job.advance_until(|job| job.named(rank, "undying-snap").pop());
        job.advance(150);
        let line = job.kill(rank, name.as_ref());
        assert!(line.contains(FROM_SNAPSHOT), "{line}");
    }
    // A woken rank takes snapshots of its own.
    job.next_snapshot(1);
    assert!(job.kill(1, name.as_ref()).contains(FROM_SNAPSHOT));

    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    assert_eq!(outcome.restarted_ranks(), [0, 0, 1, 1], "{outcome}");
    for (file, rank) in files.iter().flat_map(|file| (0..RANKS).map(move |rank| (file, rank))) {
        outcome.assert_same_file(&clean, &format!("{file}.{rank}"));
    }
    outcome
}

fn belongings() -> PathBuf {
    program("belongings.c")
}

fn c_keeps_its_files_locks_timers_and_signals(transport: Transport) {
    let run = Run::new(RANKS, belongings()).transport(transport);
    recovers_from_snapshots(run, belongings(), &["buffered", "appended", "rewritten"]);
}

#[test]
fn fortran_keeps_its_units() {
    let binary = program("belongings_units.f90");
    recovers_from_snapshots(Run::new(RANKS, &binary), &binary, &["buffered"]);
}

#[test]
fn python_keeps_its_files_and_numpy_its_threads() {
    let run =
        Run::new(RANKS, python()).arg(source("belongings.py")).env("OPENBLAS_NUM_THREADS", "2");
    recovers_from_snapshots(run, python(), &["buffered"]);
}

#[test]
fn a_wrapper_never_notices() {
    let run = Run::new(RANKS, source("wrapper.sh")).arg(belongings());
    let outcome = recovers_from_snapshots(run, belongings(), &["buffered", "status"]);
    assert_eq!(outcome.stderr.matches(" begins").count(), RANKS as usize, "{outcome}");
}

#[test]
fn a_dead_snapshot_is_replaced() {
    let run = with_table(Run::new(RANKS, belongings()));
    let mut job = Stepper::start(&run);
    job.next_snapshot(1).kill();
    job.advance_until(|job| job.stderr().contains("asking for a new one").then_some(()));
    job.advance_until(|job| job.named(1, "undying-snap").pop());
    job.advance(1);
    assert!(job.kill(1, belongings()).contains(FROM_SNAPSHOT));
    assert_clean(job, run, &[1]);
}

/// The rank is stopped first, so that it cannot replace its snapshot.
fn kill_with_its_snapshot(job: &mut Stepper, binary: PathBuf) {
    job.next_snapshot(1);
    let victim = job.find(1, &binary);
    victim.signal(Signal::STOP);
    job.wait_for("the snapshots to die", |job| {
        // A new one has the program's name for a moment.
        let mut snapshots = [job.named(1, "undying-snap"), job.named(1, &binary)].concat();
        snapshots.retain(|process| *process != victim);
        snapshots.iter().for_each(|snapshot| _ = snapshot.signal(Signal::KILL));
        snapshots.is_empty().then_some(())
    });
    victim.kill();
    job.advance(2);
}

#[test]
fn without_its_snapshot_a_rank_replays_from_the_start() {
    let run = with_table(Run::new(RANKS, belongings()));
    let mut job = Stepper::start(&run);
    kill_with_its_snapshot(&mut job, belongings());
    assert_clean(job, run, &[1]).assert_says(&["rank 1", "restarting it from the start"]);
}

#[test]
fn once_the_log_is_trimmed_that_takes_the_whole_job() {
    let run = traffic(256, 4).options(["--log-memory", "4MiB"]);
    let mut job = Stepper::start(&run);
    job.next_snapshot(1);
    job.advance(40);
    kill_with_its_snapshot(&mut job, program("traffic.c"));
    let (outcome, clean) = job.finish_beside(run);
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    outcome.assert_says(&["rank 1", "no snapshot", "restarting the whole job"]);
}

#[test]
fn a_rank_that_a_fork_would_not_copy_is_told_and_replays_from_the_start() {
    for (habit, reason) in
        [("unforked", "MADV_DONTFORK"), ("shared", "which a fork would not copy")]
    {
        let run = with_table(Run::new(RANKS, belongings()).arg(habit));
        let mut job = Stepper::start(&run);
        job.advance_until(|job| job.stderr().contains(reason).then_some(()));
        assert!(job.kill(1, belongings()).contains("from the start"));
        assert_clean(job, run, &[1]);
    }
}

#[test]
fn snapshots_can_be_turned_off() {
    let run = traffic(256, 4).options(["--log-memory", "4MiB"]).env("UNDYING_SNAPSHOTS", "off");
    let mut job = Stepper::start(&run);
    job.advance(40);
    assert!(job.kill(1, "traffic").contains("from the start"));
    assert_clean(job, run, &[1]);
}
