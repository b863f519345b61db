//! Driving `rounds.c`, the job that most kills are aimed at.

use std::ffi::OsStr;
use std::path::PathBuf;

use undying_integration_tests::{Job, Outcome, Run, Transport, program};

pub const RANKS: u32 = 4;
pub const ROUNDS: usize = 90;
/// Each rank sends one message to a neighbour and two in an allreduce, every round.
pub const MESSAGES: usize = 3 * ROUNDS;

pub fn binary() -> PathBuf {
    program("rounds.c")
}

pub fn run(transport: Transport) -> Run {
    Run::new(RANKS, binary()).transport(transport).with_fixed_strategies().arg(ROUNDS.to_string())
}

/// The job, held back until it is fed. Its input's end lets it run free.
pub fn paced(transport: Transport) -> Run {
    run(transport).arg("paced")
}

/// The paced job, with each rank started through a command.
pub fn paced_under(transport: Transport, wrapper: &[&OsStr]) -> Run {
    let run = Run::new(RANKS, wrapper[0]).transport(transport).args(&wrapper[1..]);
    run.arg(binary()).arg(ROUNDS.to_string()).arg("paced")
}

/// Lets a paced job do `count` more steps.
pub fn allow(job: &Job, count: usize) {
    job.feed(vec![b'.'; count]);
}

/// Starts a paced job and returns while it is busy, with two thirds of its rounds held back.
pub fn start_busy(run: &Run) -> Job {
    let job = run.start();
    allow(&job, ROUNDS / 3);
    for rank in 0..RANKS {
        job.wait_for_stdout(&format!("rank {rank} round 0 "));
    }
    job
}

pub fn pids(job: &Job) -> Vec<i32> {
    (0..RANKS).map(|rank| job.find(rank, binary()).pid).collect()
}

/// Each rank printed what it does without faults, in the same order.
#[track_caller]
pub fn assert_fault_free(outcome: &Outcome) {
    let clean = run(Transport::SharedMemory).succeed();
    assert_eq!(clean.stdout.lines().count(), RANKS as usize * (ROUNDS + 2), "{clean}");
    outcome.assert_same_lines_by_rank(&clean, RANKS);
    outcome.assert_never_says("diverged");
}
