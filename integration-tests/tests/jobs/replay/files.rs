//! Files end byte for byte as in a run without kills.

use std::path::Path;

use undying_integration_tests::{Run, program, python, source};

use super::{
    RANKS, assert_only_restarted, assert_same_results, kill_at_random, rounds, with_inputs,
};

const BATCH: usize = 5;

fn survives_random_kills(run: Run, process: &Path, batches: usize) {
    let run = with_inputs(run);
    let clean = run.clone().stdin(rounds(batches * BATCH)).succeed();
    assert_same_results(&kill_at_random(&run, process, 1, batches, BATCH), &clean);
}

fn compiled(name: &str) {
    survives_random_kills(Run::new(RANKS, program(name)), &program(name), 30);
}

#[test]
fn through_c_stdio() {
    compiled("files_stdio.c");
}

#[test]
fn through_cpp_streams() {
    compiled("files_streams.cpp");
}

#[test]
fn through_fortran_units() {
    compiled("files_units.f90");
}

#[test]
fn through_raw_system_calls() {
    compiled("files_calls.c");
}

#[test]
fn through_python() {
    survives_random_kills(Run::new(RANKS, python()).arg(source("files_python.py")), &python(), 12);
}

#[test]
fn a_wrappers_pipe_and_redirections_get_each_byte_once() {
    let binary = program("files_stdio.c");
    for script in [r#""$0" | cat >>out.$PMI_RANK"#, r#""$0" >>out.$PMI_RANK; :"#, r#"cat | "$0""#] {
        let run = Run::new(RANKS, "sh").args(["-c", script]).arg(&binary);
        let run = with_inputs(run).stdin(rounds(20));
        let outcome =
            run.clone().kill("rank:0@msg:30").kill("rank:0@msg:30").kill("rank:1@msg:20").succeed();
        assert_only_restarted(&outcome, &[0, 0, 1]);
        assert_same_results(&outcome, &run.succeed());
    }
}

#[test]
fn a_wrapper_that_runs_again_appends_once() {
    let script = r#"r=$PMI_RANK; echo a >>notes.$r; cat motto >>notes.$r; /bin/echo b >>shared
        echo c >built.$r; echo d >>built.$r; exec "$0""#;
    let run = Run::new(RANKS, "sh").args(["-c", script]).arg(program("files_stdio.c"));
    let run =
        with_inputs(run).file("motto", "m\n").stdin(rounds(20)).env("UNDYING_SNAPSHOTS", "off");
    let outcome = run.clone().kill("rank:1@msg:20").kill("rank:1@msg:30").succeed();
    assert_only_restarted(&outcome, &[1, 1]);
    assert_eq!(outcome.file("built.1"), b"c\nd\n");
    assert_same_results(&outcome, &run.succeed());
}

#[test]
fn a_restarted_wrapper_that_empties_or_removes_the_output_loses_none_of_it() {
    let binary = program("files_stdio.c");
    let scripts = [
        r#""$0" >out.$PMI_RANK; :"#,
        r#""$0" | cat >out.$PMI_RANK"#,
        r#"rm -f log.$PMI_RANK; "$0"; :"#,
        r#""$0" | cat >>out.$PMI_RANK"#,
        // This `cat` starts only after `MPI_Init`.
        r#""$0" | { until [ -e log.$PMI_RANK ]; do :; done; exec cat >>out.$PMI_RANK; }"#,
    ];
    for script in scripts {
        let run = with_inputs(Run::new(RANKS, "bash").args(["-c", script]).arg(&binary));
        let job = run.clone().stdin(rounds(10)).start();
        job.wait_for("round 10", |job| {
            let log = std::fs::read_to_string(job.path("log.1")).ok()?;
            let has_output = || job.path("out.1").metadata().is_ok_and(|it| it.len() > 0);
            (log.contains("\n10 2 ") && (script.starts_with("rm") || has_output())).then_some(())
        });
        job.find(1, "undying-stub").kill();
        job.feed(rounds(10));
        let outcome = job.succeed();
        let needs_rollback = script.starts_with("rm") || script.contains(">>");
        assert_eq!(outcome.stderr.contains("diverged"), needs_rollback, "{outcome}");
        assert_same_results(&outcome, &run.stdin(rounds(20)).succeed());
    }
}

#[test]
fn a_program_that_restores_itself_may_open_its_files_again() {
    let binary = program("files_restored.c");
    let run = with_inputs(Run::new(RANKS, &binary));
    let outcome = kill_at_random(&run, &binary, 7, 15, BATCH);
    let restores = String::from_utf8(outcome.file("restores")).unwrap().lines().count();
    // A line that one life logged is not written again by the next from the same checkpoint.
    let jumps = outcome.stderr.matches("from its checkpoint").count();
    assert!((1..=jumps).contains(&restores), "{restores} lines for {jumps} restores\n{outcome}");
    std::fs::remove_file(outcome.path("restores")).unwrap();
    for name in (0..RANKS).map(|rank| format!("remarked.{rank}")) {
        let text = String::from_utf8(outcome.file(&name)).unwrap();
        std::fs::write(outcome.path(&name), text.replace("restored\n", "")).unwrap();
    }
    assert_same_results(&outcome, &run.stdin(rounds(15 * BATCH)).succeed());
}

/// The lock dies with the rank, and the others update the file before it is back.
#[test]
fn no_update_is_lost_when_a_rank_dies_holding_a_lock() {
    let binary = program("counter.c");
    let job = Run::new(RANKS, &binary).arg("go").stdin(rounds(4)).start();
    job.wait_for_stderr("rank 1 holds the lock", 1);
    job.find(1, &binary).kill();
    job.wait_for_stderr("; restarting", 1);
    std::fs::write(job.path("go"), "").unwrap();
    let outcome = job.succeed();
    assert_eq!(outcome.file("count"), (4 * u64::from(RANKS)).to_ne_bytes(), "{outcome}");
}

/// Each death is between a change and its entry in the log, and they follow one another closely.
#[cfg(debug_assertions)]
#[test]
fn a_change_that_was_made_but_not_logged_is_not_made_twice() {
    const DEATHS: usize = 60;
    for name in ["files_stdio.c", "files_calls.c"] {
        let (run, armed) =
            (with_inputs(Run::new(RANKS, program(name))), tempfile::tempdir().unwrap());
        let point = armed.path().join("file-changed");
        let job = run.clone().env("UNDYING_FAIL_POINTS", armed.path()).start();
        job.wait_for_stdout("rank 0 round 0 ");
        let (mut fed, mut deaths) = (0, 0);
        job.wait_for("the deaths", |job| {
            if !point.exists() {
                deaths += 1;
                std::fs::write(&point, "").unwrap();
            } else if job.stdout().contains(&format!("rank 0 round {fed} ")) {
                job.feed(rounds(1));
                fed += 1;
            }
            (deaths > DEATHS).then_some(())
        });
        let outcome = job.succeed();
        outcome.assert_never_says("whole job");
        assert!(outcome.restarted_ranks().len() >= DEATHS, "{outcome}");
        assert_same_results(&outcome, &run.stdin(rounds(fed)).succeed());
    }
}
