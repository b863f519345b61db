//! A rank's children neither hang the job nor join it, and finished ones do not run again.

use undying_integration_tests::{Run, program};

use super::{RANKS, assert_only_restarted, assert_same_results, rounds};

#[test]
fn a_child_that_was_waited_for_runs_once() {
    let run = Run::new(RANKS, program("children.c")).stdin(rounds(8));
    let faults = ["rank:1@msg:5", "rank:1@msg:6", "rank:1@msg:7", "rank:1@msg:8", "rank:0@msg:17"];
    let outcome = faults.iter().fold(run.clone(), Run::kill).succeed();
    assert_only_restarted(&outcome, &[0, 1, 1, 1, 1]);
    assert!(!outcome.stderr.contains("child process"), "{outcome}");
    assert_eq!(outcome.file("system.1"), b"x\n".repeat(8));
    assert_same_results(&outcome, &run.succeed());
}

#[test]
fn a_child_that_was_still_running_starts_again_and_the_user_is_told() {
    let run = Run::new(RANKS, program("compressor.c")).with_fixed_strategies().stdin(rounds(20));
    let outcome = run.clone().kill("rank:1@msg:15").kill("rank:1@msg:25").succeed();
    assert_only_restarted(&outcome, &[1, 1]);
    outcome.assert_says(&["rank 1 starts a child process again"]);
    assert_same_results(&outcome, &run.succeed());
}
