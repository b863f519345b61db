//! The Python package's checkpoints. `.ci/packaging` tests the wheel that it comes in.

use undying_integration_tests::{Run, python, resume, root, source, stopped_at};

fn with_package(run: Run) -> Run {
    run.env("PYTHONPATH", root().join("python")).env("PYTHONDONTWRITEBYTECODE", "1")
}

#[test]
fn objects_and_arrays_come_back_after_a_kill_and_after_a_resume() {
    let run = with_package(Run::new(2, python()).arg(source("checkpoints.py")));
    let clean = run.succeed();
    let killed = run.clone().env("UNDYING_SNAPSHOTS", "off").kill("rank:1@msg:60").succeed();
    killed.assert_says(&["rank 1", "from its checkpoint"]);

    let stopped = stopped_at(run, 2, 25);
    let resumed = with_package(resume(&stopped.path("job"))).succeed();
    resumed.assert_says(&["rank 1 restored at step 20"]);
    for (output, files) in [(&killed, &killed), (&resumed, &stopped)] {
        output.assert_same_lines(&clean);
        files.assert_same_file(&clean, "steps.1");
    }
}

#[test]
fn standard_input_goes_on_where_the_checkpoint_had_it() {
    // Python's buffers end inside some of these characters.
    let input: String = (0..60).map(|line| format!("{line} {}\n", "€".repeat(333))).collect();
    let run = Run::new(1, python()).arg(source("checkpoint_input.py")).stdin(input.clone());
    let run = with_package(run).env("UNDYING_SNAPSHOTS", "off").kill("rank:0@msg:21");
    for encoding in ["utf-8:strict", "utf-8:surrogateescape"] {
        let outcome = run.clone().env("PYTHONIOENCODING", encoding).succeed();
        outcome.assert_says(&["rank 0", "from its checkpoint"]);
        assert!(outcome.stdout == input, "{outcome}");
    }
}

#[test]
fn mistakes_raise() {
    let run = Run::new(1, python()).arg(source("checkpoint_misuse.py"));
    assert_eq!(with_package(run).succeed().stdout, "ok\n");
}
