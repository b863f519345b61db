//! Clocks, randomness, ids and threads.

use std::collections::BTreeSet;

use undying_integration_tests::{
    Run, Transport, on_both_transports, program, program_built_with, python, source,
};

use super::{RANKS, assert_only_restarted, assert_same_results, kill_at_random, rounds};

on_both_transports!(a_master_that_sends_all_it_sees_ends_consistent_after_two_kills);

fn a_master_that_sends_all_it_sees_ends_consistent_after_two_kills(transport: Transport) {
    let run = Run::new(RANKS, program("sources.c")).transport(transport).stdin(rounds(40));
    let outcome = run.kill("rank:0@msg:100").kill("rank:0@msg:300").succeed();
    assert_only_restarted(&outcome, &[0, 0]);
    let drawn: BTreeSet<_> =
        outcome.stdout.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    assert_eq!(drawn.len(), 41 * RANKS as usize, "a random number came twice\n{outcome}");
}

#[test]
fn it_also_does_after_kills_at_random_points() {
    let binary = program("sources.c");
    kill_at_random(&Run::new(RANKS, &binary), &binary, 4, 15, 4);
}

#[test]
fn openmp_threads_signal_masks_and_cancellation_work_and_replay() {
    let binary = program_built_with(&["cc", "-fopenmp", "-fexceptions"], "threads_openmp.c");
    let run = Run::new(RANKS, &binary).env("OMP_WAIT_POLICY", "passive");
    let outcome = kill_at_random(&run, &binary, 5, 8, 4);
    assert_same_results(&outcome, &run.stdin(rounds(32)).succeed());
}

#[test]
fn python_with_blas_threads_draws_the_same_again() {
    let run =
        Run::new(RANKS, python()).arg(source("threads_blas.py")).env("OPENBLAS_NUM_THREADS", "2");
    let outcome = kill_at_random(&run, &python(), 6, 4, 3);
    assert_same_results(&outcome, &run.stdin(rounds(12)).succeed());
}

#[test]
fn what_a_program_does_before_init_is_replayed_too() {
    let binary = program("early.c");
    let job = Run::new(RANKS, &binary).kill("rank:1@msg:5").start();
    job.wait_for_stderr("rank 0 has drawn", 1);
    job.find(0, &binary).kill();
    job.feed("\n");
    let outcome = job.succeed();
    assert_only_restarted(&outcome, &[0, 1]);
    for rank in 0..RANKS {
        assert_eq!(outcome.file(&format!("early.{rank}")), outcome.file(&format!("late.{rank}")));
    }
}

#[test]
fn a_deadline_from_a_replayed_reading_is_as_far_off_as_it_was() {
    let run = Run::new(RANKS, program("deadline.c")).stdin(rounds(5));
    assert_only_restarted(&run.kill("rank:1@msg:7").succeed(), &[1]);
}
