//! A recovery that loses a rank's wrapper, its pipeline or a background process ends right, or stops.

use undying_integration_tests::{Outcome, Run, Signal, Stepper, lines, program, resume};

use super::{RANKS, tree};
use crate::hosts::{kill_host_of, on_named_hosts};
use crate::images::imaged;

const PIPES: [&str; 4] = ["tee out.$r", "tee -a out.$r", "gzip -n >out.$r", "grep round >out.$r"];
const CUMULATIVE: [&str; 6] = [
    "n=$(cat old.$r); echo $((n+1)) >old.$r",
    "n=$(cat new.$r); echo $((n+1)) >new.$r",
    "mv old.$r older.$r; echo 5 >old.$r",
    "cat old.$r >copy.$r; rm old.$r",
    "cp log.$r backup.$r",
    "n=1; while [ -d run.$r.$n ]; do n=$((n+1)); done; mkdir run.$r.$n",
];
/// The wrapper lets the process go on after the program, and waits for it.
const IN_THE_BACKGROUND: &str = r#"COMMAND="(until [ -e go.$r ]; do sleep 0.05; done; echo x >>late.$r) &" "$0"
        : >go.$r; until [ -s late.$r ]; do sleep 0.05; done"#;

fn wrapped(script: &str) -> Run {
    let run = Run::new(RANKS, "bash").args(["-c", &format!("r=$PMI_RANK; {script}")]);
    let run = run.arg(program("surrounded.c")).env("UNDYING_SNAPSHOTS", "off");
    (0..RANKS).fold(run.with_fixed_strategies(), |run, r| run.file(&format!("old.{r}"), "1\n"))
}

fn saving(run: Run) -> Run {
    run.options(["--job-dir", "job"]).env("SAVE", "1")
}

fn past_a_line(run: &Run) -> Stepper {
    let mut job = Stepper::start(run);
    job.next_line(&job.path("job"));
    job
}

#[track_caller]
fn assert_same_files(outcome: &Outcome, clean: &Outcome) {
    let [found, wanted] = [outcome, clean].map(|job| {
        let mut files = tree(&job.path(""), &job.path(""));
        files.retain(|path, _| !path.starts_with("job"));
        files
    });
    assert_eq!(found, wanted, "{outcome}");
}

fn after_a_kill_of_the_stub(script: &str, protect: fn(Run) -> Run) -> Outcome {
    let mut job = past_a_line(&protect(wrapped(script)));
    job.kill(1, "undying-stub");
    let (outcome, clean) = job.finish_beside(wrapped(script));
    assert_same_files(&outcome, &clean);
    outcome
}

fn stopped(run: &Run) -> Outcome {
    let job = run.start();
    job.wait_for("a line", |job| {
        job.feed("\n");
        lines(&job.path("job")).pop()
    });
    job.signal_all(Signal::KILL);
    job.finish()
}

#[test]
fn a_restarted_pipeline_gets_all_of_the_output_once() {
    for (pipe, protect) in PIPES.into_iter().zip([saving, imaged, imaged, saving]) {
        let outcome = after_a_kill_of_the_stub(&format!(r#""$0" | {pipe}"#), protect);
        outcome.assert_says(&["whole job from the start"]);
    }
}

#[test]
fn a_lost_host_takes_its_pipelines_and_background_processes_along() {
    for script in [r#""$0" | tee out.$r"#, IN_THE_BACKGROUND] {
        let mut job = Stepper::start(&on_named_hosts(saving(wrapped(script))));
        job.advance_until(|job| {
            let has_line = !lines(&job.path("job")).is_empty() && script.contains("tee");
            (has_line || job.stderr().contains("has left a process")).then_some(())
        });
        kill_host_of(&job, 2);
        job.advance(2);
        let (outcome, clean) = job.finish_beside(wrapped(script));
        outcome.assert_says(&["whole job"]);
        assert_same_files(&outcome, &clean);
    }
}

#[test]
fn a_job_whose_wrapper_pipes_its_output_is_not_resumed() {
    for protect in [saving, imaged] {
        let stopped = stopped(&protect(wrapped(r#""$0" | tee out.$r"#)));
        stopped.assert_says(&["cannot be resumed"]);
        let before = stopped.file("out.1");
        let resumed = resume(&stopped.path("job")).finish();
        resumed.assert_exit(1);
        resumed.assert_says(&["pipes its rank's output", "--from-start"]);
        assert_eq!(stopped.file("out.1"), before);
    }
}

#[test]
fn a_command_that_builds_on_its_first_run_takes_the_job_to_its_start() {
    for command in CUMULATIVE {
        let outcome = after_a_kill_of_the_stub(&format!(r#"{command}; "$0"; :"#), saving);
        outcome.assert_says(&["restart of its wrapper", "whole job from the start"]);
    }
}

#[test]
fn such_a_command_stops_a_resumed_job_before_it_has_any_effect() {
    let stopped = stopped(&imaged(wrapped(&format!(r#"{}; exec "$0""#, CUMULATIVE[0]))));
    let resumed = resume(&stopped.path("job")).finish();
    resumed.assert_exit(1);
    resumed.assert_says(&["second run differs", "--from-start"]);
    assert_eq!(stopped.file("old.1"), b"2\n");
}

#[test]
fn an_unwatched_command_runs_again_only_on_the_users_word() {
    let script = r#"env -i sh -c "echo x >>new.$r"; exec "$0""#;
    let stopped = stopped(&saving(wrapped(script)));
    let resumed = resume(&stopped.path("job")).finish();
    resumed.assert_exit(1);
    resumed.assert_says(&["would run a second time", "UNDYING_UNSEEN_CHANGES=none"]);
    assert_eq!(stopped.file("new.1"), b"x\n");
    resume(&stopped.path("job")).env("UNDYING_UNSEEN_CHANGES", "none").succeed();
}

#[test]
fn commands_that_can_run_again_cost_no_rung() {
    let script = r#"set -e; mkdir run.$r; cd run.$r; rm -f log.$r out
        sed -i s/1/2/ ../old.$r; cp ../old.$r input; sed -i s/2/22/ input
        t=$(mktemp); echo x >$t; cat $t >copy; rm $t; [ -e once ] || cat input >once
        "$0" >out; :"#;
    for protect in [saving, imaged] {
        let outcome = after_a_kill_of_the_stub(script, protect);
        outcome.assert_never_says("whole job");

        let mut job = past_a_line(&protect(wrapped(script)));
        job.signal_all(Signal::KILL);
        let first = job.resume(&resume(&job.path("job")).env("SAVE", "1"));
        let (last, clean) = job.finish_beside(wrapped(script));
        last.assert_never_says("whole job");
        assert_same_files(&first, &clean);
    }
}

#[test]
fn a_background_process_is_started_again_by_the_recovery_that_ends_it() {
    let script = IN_THE_BACKGROUND;
    for protect in [saving, imaged] {
        let mut job = Stepper::start(&protect(wrapped(script)));
        job.advance_until(|job| job.stderr().contains("has left a process").then_some(()));
        job.advance(3);
        job.kill(1, "undying-stub");
        let (outcome, clean) = job.finish_beside(wrapped(script));
        outcome.assert_says(&["whole job"]);
        assert_same_files(&outcome, &clean);
    }
}

#[test]
fn lines_commit_again_once_a_background_process_has_ended() {
    let script = r#"COMMAND="until [ -e go ]; do sleep 0.05; done &" exec "$0""#;
    let mut job = Stepper::start(&saving(wrapped(script)));
    job.advance_until(|job| job.stderr().contains("in the background").then_some(()));
    assert!(job.kill(1, "surrounded").contains("from its checkpoint"));
    std::fs::write(job.path("go"), "").unwrap();
    job.next_line(&job.path("job"));
    job.finish_beside(wrapped(r#"exec "$0""#)).0.assert_never_says("whole job");
}
