//! How a job ends when it does not simply succeed. The harness checks that no process outlives it.

use std::os::unix::process::ExitStatusExt;

use undying_integration_tests::{
    Job, Run, Signal, Transport, on_both_transports, program, undying,
};

on_both_transports!(
    a_crash_is_retried_once_and_then_ends_the_job,
    mpi_abort_ends_the_job_with_its_code,
    an_exit_code_is_the_jobs,
    exit_zero_without_finalize_is_an_error,
    ctrl_c_leaves_nothing,
    a_signal_to_the_launcher_leaves_nothing,
);

fn ending(transport: Transport, how: &str, number: i32) -> Run {
    Run::new(3, program("endings.c")).transport(transport).arg(how).arg(number.to_string())
}

fn a_crash_is_retried_once_and_then_ends_the_job(transport: Transport) {
    for (how, signal, name) in [
        ("fault", Signal::SEGV, "SIGSEGV"),
        ("abort", Signal::ABORT, "SIGABRT"),
        ("raise", Signal::FPE, "SIGFPE"),
        ("raise", Signal::KILL, "SIGKILL"),
        ("raise", Signal::TERM, "SIGTERM"),
    ] {
        let outcome = ending(transport, how, signal.as_raw()).finish();
        outcome.assert_exit(128 + signal.as_raw());
        assert_eq!(outcome.restarted_ranks(), [1], "{outcome}");
        let naming = |line: &&str| line.contains("rank 1") && line.contains(name);
        assert_eq!(outcome.stderr.lines().filter(naming).count(), 2, "{outcome}");
    }
}

/// In a mount namespace of the job's own, the kernel's count of its kills is a file of the test's.
#[test]
fn three_out_of_memory_kills_without_progress_end_the_job() {
    let script = r#"mount -t tmpfs none /sys/fs/cgroup && mkdir /sys/fs/cgroup/memory &&
        ln -s "$PWD/count" /sys/fs/cgroup/memory.events &&
        ln -s "$PWD/count" /sys/fs/cgroup/memory/memory.oom_control && exec "$@""#;
    let binary = program("endings.c");
    let run =
        Run::bare("unshare").options(["--map-root-user", "--mount", "sh", "-c", script, "sh"]);
    let run = run.arg(undying()).args(["run", "-n3"]).arg(&binary).arg("stall");
    let job = run.file("count", "oom_kill 0\n").start();
    job.wait_for_stdout("hanging");
    for count in 1..=3 {
        std::fs::write(job.path("count"), format!("oom_kill {count}\n")).unwrap();
        job.find(1, &binary).kill();
        job.wait_for_stderr("for lack of memory", count);
    }
    let outcome = job.finish();
    outcome.assert_exit(128 + Signal::KILL.as_raw());
    outcome.assert_says(&["rank 1", "SIGKILL", "three times"]);
    assert_eq!(outcome.restarted_ranks(), [1, 1], "{outcome}");
}

fn mpi_abort_ends_the_job_with_its_code(transport: Transport) {
    let outcome = ending(transport, "mpi-abort", 42).finish();
    outcome.assert_exit(42);
    outcome.assert_says(&["rank 1", "MPI_Abort"]);
    assert_eq!(outcome.stdout, "last words\n");
    outcome.assert_never_says("restarting");
}

#[test]
fn an_abort_code_that_is_a_multiple_of_256_is_still_a_failure() {
    let outcome = ending(Transport::SharedMemory, "mpi-abort", 256).finish();
    assert!(!outcome.status.success(), "{outcome}");
}

fn an_exit_code_is_the_jobs(transport: Transport) {
    for how in ["exit", "return"] {
        let outcome = ending(transport, how, 7).finish();
        outcome.assert_exit(7);
        outcome.assert_says(&["rank 1", "7"]);
        outcome.assert_never_says("restarting");
    }
}

fn exit_zero_without_finalize_is_an_error(transport: Transport) {
    let outcome = ending(transport, "exit", 0).finish();
    assert!(!outcome.status.success(), "{outcome}");
    outcome.assert_says(&["rank 1", "MPI_Finalize"]);
    outcome.assert_never_says("restarting");
}

#[test]
fn a_ranks_children_neither_hang_the_job_nor_outlive_it() {
    let outcome = ending(Transport::SharedMemory, "children", 0).succeed();
    assert_eq!(outcome.stdout, "system() gave 3\n");
}

/// Stops a job that hangs, and that has a detached child.
#[track_caller]
fn interrupt(transport: Transport, signal: Signal, send: fn(&Job, Signal)) {
    let job = ending(transport, "never", 0).start();
    job.wait_for_stdout("hanging");
    job.find(1, "sleep");
    // Memory that has no name goes with the last process that maps it.
    for process in job.processes() {
        let maps =
            std::fs::read_to_string(format!("/proc/{}/maps", process.pid)).unwrap_or_default();
        assert!(!maps.contains("/dev/shm/") && !maps.contains("/SYSV"), "{process:?}: {maps}");
    }
    send(&job, signal);
    let outcome = job.finish();
    let reported = outcome.status.signal().or(outcome.status.code().map(|code| code - 128));
    assert_eq!(reported, Some(signal.as_raw()), "{outcome}");
    outcome.assert_never_says("restarting");
    assert_eq!(outcome.temporary_files(), Vec::<std::path::PathBuf>::new());
}

fn ctrl_c_leaves_nothing(transport: Transport) {
    interrupt(transport, Signal::INT, Job::signal_group);
}

fn a_signal_to_the_launcher_leaves_nothing(transport: Transport) {
    for signal in [Signal::TERM, Signal::HUP, Signal::KILL] {
        interrupt(transport, signal, Job::signal_launcher);
    }
}
