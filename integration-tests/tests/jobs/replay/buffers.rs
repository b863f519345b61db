//! A program's own checkpoint loses nothing that is in a library's buffers, or is not stored.

use std::path::Path;
use std::time::Duration;

use undying_integration_tests::{
    Outcome, Run, program, program_built_by, python, root, rust_example, undying,
};

const FAULTS: [&str; 4] = ["rank:0@msg:10", "rank:0@msg:14", "rank:1@msg:30", "rank:0@msg:50"];

/// With a `width` of 4 all of it fits one buffer, so that nothing is read after the prologue.
fn reading(program: &Path, width: usize) -> Run {
    let numbers: String = (0..60).map(|number| format!("{number:width$}\n")).collect();
    let run = Run::new(2, program).env("UNDYING_SNAPSHOTS", "off").with_fixed_strategies();
    let run = run.deadline(Duration::from_secs(30));
    run.file("table", numbers.clone()).stdin(numbers)
}

fn ends_right_after_kills(run: Run) -> Outcome {
    let (outcome, clean) = (FAULTS.iter().fold(run.clone(), Run::kill).succeed(), run.succeed());
    super::assert_only_restarted(&outcome, &[0, 0, 0, 1]);
    super::assert_same_results(&outcome, &clean);
    assert!(clean.stdout.lines().count() >= 2 * 59, "{clean}");
    outcome
}

#[track_caller]
fn assert_restores(run: Run) {
    let outcome = ends_right_after_kills(run);
    assert_eq!(outcome.stderr.matches("restarting it from its checkpoint").count(), 4, "{outcome}");
}

#[track_caller]
fn assert_not_stored(run: Run, input: &str) {
    let outcome = ends_right_after_kills(run);
    outcome.assert_says(&["checkpoints are not stored", input]);
    outcome.assert_says(&["rank 0", "restarting it from the start"]);
}

#[test]
fn cpp_streams_go_on_where_they_were() {
    for width in [4, 400] {
        assert_restores(reading(&program("read_ahead_streams.cpp"), width));
    }
}

#[test]
fn fortran_units_go_on_where_they_were() {
    for width in [4, 400] {
        assert_restores(reading(&program("read_ahead_units.f90"), width));
    }
}

#[test]
fn a_program_may_find_its_place_again_itself() {
    assert_restores(reading(&program("read_ahead_streams.cpp"), 5000).arg("seeks"));
}

#[test]
fn buffers_that_cannot_be_reached_rule_out_checkpoints() {
    let compiler = [undying().to_str().unwrap(), "c++", "-static-libstdc++"];
    assert_not_stored(reading(&program_built_by(&compiler, "read_ahead_streams.cpp"), 4), "table");
    assert_not_stored(reading(&rust_example("read_ahead"), 4), "table");
    assert_not_stored(reading(&program("read_ahead_units.f90"), 4).arg("input"), "standard input");
}

#[test]
fn python_keeps_sys_stdin_but_no_other_buffer_on_a_pipe() {
    let script = "from mpi4py import MPI; import sys, undying
lines = eval(sys.argv[1])
world = MPI.COMM_WORLD
for step in range(undying.restore(0), 60):
    print(world.bcast(world.rank == 0 and int(lines.readline())))
    world.barrier()
    undying.checkpoint(step + 1)";
    let run = reading(&python(), 4).args(["-B", "-c", script]);
    let run = run.env("PYTHONPATH", root().join("python"));
    assert_restores(run.clone().arg("sys.stdin"));
    assert_not_stored(run.arg("open(0)"), "standard input");
}
