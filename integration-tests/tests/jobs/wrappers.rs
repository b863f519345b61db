//! A rank that is started through another program recovers, whichever of them is killed.

use std::ffi::OsStr;

use undying_integration_tests::{
    Job, Outcome, Run, Transport, on_both_transports, program, python, source,
};

use crate::rounds::{self, RANKS};

on_both_transports!(under_a_shell_script, under_python, under_env);

#[track_caller]
fn assert_each_wrapper_ran_once(outcome: &Outcome) {
    for rank in 0..RANKS {
        assert_eq!(outcome.file(&format!("status.{rank}")), b"0\n", "rank {rank}: {outcome}");
        for step in ["begins", "ends"] {
            let line = format!("wrapper {rank} {step}\n");
            assert_eq!(outcome.stderr.matches(&line).count(), 1, "{line}{outcome}");
        }
    }
}

/// Kills the program, the stub and the wrapper of a rank, each in a job of its own.
fn kill_each_layer(transport: Transport, wrapper: &[&OsStr]) {
    let binary = rounds::binary();
    for (rank, layer) in [(0, binary.as_os_str()), (1, "undying-stub".as_ref()), (0, wrapper[0])] {
        let job = rounds::start_busy(&rounds::paced_under(transport, wrapper));
        let (old_program, old_wrapper) = (job.find(rank, &binary), job.find(rank, wrapper[0]));
        let bystander = job.find(2, &binary);
        job.find(rank, layer).kill();
        if layer != binary {
            let is_rerun =
                |job: &Job| job.named(rank, wrapper[0]).iter().any(|p| *p != old_wrapper);
            job.wait_for("a new wrapper", |job| is_rerun(job).then_some(()));
            assert!(!job.processes().contains(&old_program), "two copies of the rank are alive");
        }
        rounds::allow(&job, rounds::ROUNDS / 3);
        job.wait_for_stderr(&format!("rank {rank} recovered"), 1);
        assert_ne!(job.find(rank, &binary), old_program);
        assert_eq!(job.find(2, &binary), bystander);
        assert_eq!(job.find(rank, wrapper[0]) == old_wrapper, layer == binary);

        let outcome = job.succeed();
        rounds::assert_fault_free(&outcome);
        assert_each_wrapper_ran_once(&outcome);
    }
}

fn under_a_shell_script(transport: Transport) {
    kill_each_layer(transport, &[source("wrapper.sh").as_ref()]);
}

fn under_python(transport: Transport) {
    kill_each_layer(transport, &[python().as_ref(), source("wrapper.py").as_ref()]);
}

fn under_env(transport: Transport) {
    let run = rounds::paced_under(transport, &["env".as_ref(), "SOME=thing".as_ref()]);
    let outcome = run.kill("rank:1@msg:100").kill("rank:1@msg:50").succeed();
    rounds::assert_fault_free(&outcome);
    assert_eq!(outcome.restarted_ranks(), [1, 1], "{outcome}");
}

#[test]
fn a_rank_keeps_its_snapshot_when_its_wrapper_or_stub_is_killed() {
    let wrapper = source("wrapper.sh");
    // So little memory makes every rank take snapshots, and trim its log, at once.
    let run = rounds::paced_under(Transport::SharedMemory, &[wrapper.as_ref()]);
    let job = rounds::start_busy(&run.options(["--log-memory", "256KiB"]));
    job.wait_for_stdout(&format!("rank 1 round {} ", rounds::ROUNDS / 3 - 5));
    let bystander = job.find(2, rounds::binary());
    for (kills, layer) in [(1, wrapper.as_os_str()), (2, "undying-stub".as_ref())] {
        job.find(1, "undying-snap");
        job.find(1, layer).kill();
        job.wait_for_stderr("rank 1 recovered", kills);
    }
    assert_eq!(job.find(2, rounds::binary()), bystander);
    let outcome = job.succeed();
    assert_eq!(outcome.stderr.matches("from its snapshot").count(), 2, "{outcome}");
    rounds::assert_fault_free(&outcome);
    assert_each_wrapper_ran_once(&outcome);
}

#[test]
fn a_tracer_is_a_wrapper_like_any_other() {
    let tracer = ["strace", "-f", "-e", "trace=none", "-o", "/dev/null"].map(OsStr::new);
    let outcome =
        rounds::paced_under(Transport::SharedMemory, &tracer).kill("rank:1@msg:100").succeed();
    rounds::assert_fault_free(&outcome);
    assert_eq!(outcome.restarted_ranks(), [1], "{outcome}");
}

#[test]
fn a_wrapper_outlives_its_daemon_and_two_kills_of_its_program() {
    let run = rounds::paced_under(Transport::SharedMemory, &[source("wrapper.sh").as_ref()]);
    let faults = ["daemon:1@msg:50", "rank:1@msg:100", "rank:1@msg:20"];
    let outcome = run.kills(faults).succeed();
    rounds::assert_fault_free(&outcome);
    assert_each_wrapper_ran_once(&outcome);
    assert_eq!(outcome.restarted_ranks(), [1, 1], "{outcome}");
}

#[test]
fn output_that_a_wrapper_redirects_is_whole_after_a_kill() {
    let clean = rounds::run(Transport::SharedMemory).succeed();
    for script in [r#""$0" "$@" >out.$PMI_RANK; :"#, r#"exec "$0" "$@" >out.$PMI_RANK"#] {
        let wrapper = ["sh", "-c", script].map(OsStr::new);
        let run = rounds::paced_under(Transport::SharedMemory, &wrapper);
        let outcome = run.kill("rank:1@msg:100").succeed();
        let written = String::from_utf8(outcome.file("out.1")).unwrap();
        let wanted: Vec<_> =
            clean.stdout.lines().filter(|line| line.starts_with("rank 1 ")).collect();
        outcome.assert_lines("out.1", &written.lines().collect::<Vec<_>>(), &wanted);
    }
}

#[test]
fn later_commands_see_the_true_status() {
    let run = Run::new(2, source("wrapper.sh")).arg(program("endings.c")).args(["return", "7"]);
    let outcome = run.kill("rank:1@msg:1").finish();
    outcome.assert_exit(7);
    assert_eq!(outcome.file("status.1"), b"7\n");
}
