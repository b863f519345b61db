//! What a process does to files unwatched is neither repeated nor left behind by a rollback.

use undying_integration_tests::{Outcome, Run, program, program_built_by, undying};

use super::children::launching;
use super::{assert_only_restarted, assert_same_results};

fn unwatched_children() -> [(Run, &'static str); 5] {
    let append = program_built_by(&["cc", "-static"], "append.c");
    let statically = format!("'{}' out.$PMI_RANK", append.display());
    let alone =
        format!("'{}' out.$PMI_RANK alone", program_built_by(&["cc"], "append.c").display());
    [
        (launching("rounds", &statically), "statically linked"),
        (launching("rounds", &alone), "takes over its system calls"),
        (launching("rounds", "env -i sh -c \"echo x >>out.$PMI_RANK\""), "environment"),
        (launching("rounds", "LD_PRELOAD= sh -c 'echo x >>out.$PMI_RANK'"), "LD_PRELOAD"),
        (launching("bare", "echo x >>out"), "environment"),
    ]
}

#[track_caller]
fn assert_stopped(outcome: &Outcome, cause: &str) {
    outcome.assert_exit(1);
    let last = outcome.stderr.lines().rfind(|line| line.contains("cannot be seen"));
    assert!(last.is_some_and(|line| line.contains(cause) && !line.contains("=none")), "{outcome}");
}

#[test]
fn a_replay_leaves_out_an_unwatched_child_that_was_waited_for() {
    for (run, _) in unwatched_children() {
        let outcome = run.clone().kill("rank:1@msg:15").succeed();
        assert_eq!(outcome.restarted_ranks(), [1], "{outcome}");
        assert_same_results(&outcome, &run.succeed());
    }
}

#[test]
fn the_job_does_not_go_back_past_an_unwatched_child() {
    for (run, cause) in unwatched_children() {
        assert_stopped(&run.env("DIVERGE", "1").kill("rank:1@msg:15").finish(), cause);
    }
}

#[test]
fn nor_does_a_replay_start_one_again() {
    let run = launching("early", "env -i sh -c \"echo x >>out.$PMI_RANK\"");
    assert_stopped(&run.kill("rank:1@msg:15").finish(), "environment");
}

#[test]
fn it_does_go_back_past_one_that_is_known_to_change_nothing() {
    let vouched_for = launching("bare", ":").env("UNDYING_UNSEEN_CHANGES", "none");
    for run in [launching("rounds", "env -i /sbin/ldconfig -p >/dev/null"), vouched_for] {
        let outcome = run.clone().env("DIVERGE", "1").kill("rank:1@msg:15").succeed();
        outcome.assert_says(&["diverged"]);
        assert_same_results(&outcome, &run.succeed());
    }
}

#[test]
fn a_wrapper_may_preload_something_else_into_the_program() {
    let script = r#"LD_PRELOAD=libm.so.6 "$0" 30; :"#;
    let outcome = Run::new(3, "sh").args(["-c", script]).arg(program("rounds.c")).succeed();
    outcome.assert_never_says("cannot be seen");
}

fn without_dispatch() -> Run {
    let run = Run::bare(program_built_by(&["cc"], "without_dispatch.c")).option(undying());
    run.options(["run", "-n", "3"]).arg(program("rounds.c")).arg("30")
}

#[test]
fn without_dispatch_a_job_runs_and_a_failure_stops_it() {
    let clean = without_dispatch().succeed();
    assert_eq!(clean.stderr.matches("lacks syscall user dispatch").count(), 1, "{clean}");
    assert_stopped(&without_dispatch().kill("rank:1@msg:40").finish(), "dispatch");
}

#[test]
fn without_dispatch_a_program_that_is_said_to_change_no_file_is_replayed() {
    let run = without_dispatch().env("UNDYING_UNSEEN_CHANGES", "none");
    let outcome = run.clone().kill("rank:1@msg:40").succeed();
    assert_only_restarted(&outcome, &[1]);
    assert_same_results(&outcome, &run.succeed());
}
