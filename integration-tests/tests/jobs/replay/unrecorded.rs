//! What replay does not cover is caught, and the whole job starts again from its first files.

use undying_integration_tests::{Outcome, Run, program};

use super::{RANKS, assert_only_restarted, assert_same_results, rounds, with_inputs};

fn run(how: &str) -> Run {
    with_inputs(Run::new(RANKS, program("unrecorded.c")).with_fixed_strategies())
        .arg(how)
        .stdin(rounds(20))
}

fn ends_right_after_a_kill(run: Run) -> Outcome {
    let outcome = run.clone().kill("rank:1@msg:25").succeed();
    assert_same_results(&outcome, &run.succeed());
    outcome
}

#[test]
fn a_program_that_sends_rdtsc() {
    ends_right_after_a_kill(run("send")).assert_says(&["rank 1", "diverged", "message", "logged"]);
}

#[test]
fn what_children_did_to_files_is_undone_too() {
    let names =
        (0..RANKS).flat_map(|rank| ["notes", "old", "spawned"].map(|it| format!("{it}.{rank}")));
    let run = names.fold(run("children"), |run, name| run.file(&name, name.as_str()));
    ends_right_after_a_kill(run).assert_says(&["rank 1", "diverged", "message", "logged"]);
}

#[test]
fn a_program_that_writes_rdtsc() {
    ends_right_after_a_kill(run("write")).assert_says(&[
        "rank 1",
        "diverged",
        "a write to",
        "counter",
        "logged 21 bytes",
    ]);
}

#[test]
fn a_write_that_differs_can_be_tolerated() {
    let outcome = ends_right_after_a_kill(run("write").options(["--on-divergence", "continue"]));
    assert_eq!(outcome.restarted_ranks(), [1], "{outcome}");
    outcome.assert_says(&["rank 1", "diverged", "counter"]);
}

#[test]
fn a_thread_that_changes_a_file() {
    ends_right_after_a_kill(run("thread"))
        .assert_says(&["cannot be replayed", "a thread other than the main one"]);
}

#[test]
fn a_writable_shared_mapping() {
    ends_right_after_a_kill(run("map")).assert_says(&[
        "cannot be replayed",
        "shared mapping",
        "input.1",
    ]);
}

#[test]
fn a_named_pipe() {
    ends_right_after_a_kill(run("pipe")).assert_says(&["cannot be replayed", "named pipe"]);
}

#[test]
fn a_fork_that_shares_memory() {
    ends_right_after_a_kill(run("fork")).assert_says(&["cannot be replayed", "fork"]);
}

#[test]
fn the_other_ranks_are_still_replayed() {
    let outcome = run("send").kill("rank:2@msg:25").succeed();
    assert_only_restarted(&outcome, &[2]);
}
