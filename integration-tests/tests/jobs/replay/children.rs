//! A rank's children neither hang the job nor join it, and finished ones do not run again.

use undying_integration_tests::{Run, Signal, lines, program, resume};

use super::{RANKS, assert_only_restarted, assert_same_results, rounds};

#[test]
fn a_child_that_was_waited_for_runs_once() {
    let run = Run::new(RANKS, program("children.c")).stdin(rounds(8));
    let faults = ["rank:1@msg:5", "rank:1@msg:6", "rank:1@msg:7", "rank:1@msg:8", "rank:0@msg:17"];
    let outcome = run.clone().kills(faults).succeed();
    assert_only_restarted(&outcome, &[0, 1, 1, 1, 1]);
    outcome.assert_never_says("child process");
    assert_eq!(outcome.file("system.1"), b"x\n".repeat(8));
    assert_same_results(&outcome, &run.succeed());
}

fn piping_to(command: &str) -> Run {
    Run::new(RANKS, program("compressor.c")).arg(command).with_fixed_strategies().stdin(rounds(20))
}

#[test]
fn a_running_child_whose_changes_would_add_up_restarts_the_job() {
    for command in
        ["echo head >>%1$s; cat >>%1$s", "n=$(wc -c <%1$s); echo $n >%1$s; wc -l >/dev/null"]
    {
        let run = (0..RANKS)
            .fold(piping_to(command), |run, rank| run.file(&format!("packed.{rank}"), "earlier"));
        let outcome = run.clone().kill("rank:1@msg:15").succeed();
        outcome.assert_says(&["rank 1", "a child that changed files"]);
        assert_same_results(&outcome, &run.succeed());
    }
}

#[test]
fn a_child_that_was_still_running_starts_again_and_the_user_is_told() {
    let run = piping_to("gzip -n >%1$s");
    let outcome = run.clone().kill("rank:1@msg:15").kill("rank:1@msg:25").succeed();
    assert_only_restarted(&outcome, &[1, 1]);
    outcome.assert_says(&["rank 1 starts a child process again"]);
    assert_same_results(&outcome, &run.succeed());
}

pub fn launching(when: &str, command: &str) -> Run {
    let run = Run::new(RANKS, program("launches.c")).args([when, command]).stdin(rounds(12));
    run.with_fixed_strategies().env("UNDYING_SNAPSHOTS", "off")
}

#[test]
fn a_child_of_the_set_up_that_cannot_be_left_out_changes_its_files_once() {
    let append = "echo x >>out.$PMI_RANK";
    for (when, command) in [("early", append), ("prologue", append), ("open", "cat >out.$PMI_RANK")]
    {
        let run = launching(when, command);
        let outcome = run.clone().kill("rank:1@msg:25").succeed();
        outcome.assert_says(&["whole job"]);
        assert_same_results(&outcome, &run.succeed());
    }
}

#[test]
fn one_that_changes_no_file_runs_again() {
    for (when, point) in [("early", "from the start"), ("prologue", "from its checkpoint")] {
        let run = launching(when, "ls >/dev/null");
        let outcome = run.clone().kill("rank:1@msg:25").succeed();
        assert_only_restarted(&outcome, &[1]);
        outcome.assert_says(&["rank 1", point]);
        assert_same_results(&outcome, &run.succeed());
    }
}

#[test]
fn a_line_that_was_cut_in_the_middle_of_a_childs_changes_is_not_resumed() {
    let job = Run::new(2, program("child_at_cut.c")).options(["--job-dir", "job"]).start();
    job.wait_for("a line", |job| lines(&job.path("job")).pop());
    job.feed("\n");
    job.wait_for_stderr("it has run another", 1);
    job.signal_all(Signal::KILL);
    let stopped = job.finish();
    let resumed = resume(&stopped.path("job")).stdin("\n").finish();
    resumed.assert_exit(1);
    resumed.assert_says(&["rank 0", "a child that changed files"]);
    assert_eq!(stopped.file("out"), b"x\n");
}
