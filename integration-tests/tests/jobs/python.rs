//! The Python package's checkpoints. `.ci/packaging` tests the wheel that it comes in.

use undying_integration_tests::{Run, Signal, python, root, source, undying};

fn with_package(run: Run) -> Run {
    run.env("PYTHONPATH", root().join("python")).env("PYTHONDONTWRITEBYTECODE", "1")
}

#[test]
fn objects_and_arrays_come_back_after_a_kill_and_after_a_resume() {
    let run = with_package(Run::new(2, python()).arg(source("checkpoints.py")));
    let clean = run.succeed();
    let killed = run.clone().env("UNDYING_SNAPSHOTS", "off").kill("rank:1@msg:60").succeed();
    killed.assert_says(&["rank 1", "from its checkpoint"]);

    let job = run.options(["--job-dir", "job"]).env("STOP_AT", "25").start();
    job.wait_for_stderr(" waits", 2);
    job.signal_launcher(Signal::TERM);
    let stopped = job.finish();
    let resumed =
        with_package(Run::bare(undying()).arg("resume").arg(stopped.path("job"))).succeed();
    resumed.assert_says(&["rank 1 restored at step 20"]);
    for (output, files) in [(&killed, &killed), (&resumed, &stopped)] {
        output.assert_same_lines(&clean);
        files.assert_same_file(&clean, "steps.1");
    }
}

#[test]
fn mistakes_raise() {
    let run = Run::new(1, python()).arg(source("checkpoint_misuse.py"));
    assert_eq!(with_package(run).succeed().stdout, "ok\n");
}
