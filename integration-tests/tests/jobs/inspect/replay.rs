//! One rank, run again alone.

use std::fs;
use std::path::Path;

use undying_integration_tests::{Outcome, Run, Signal, lammps, program, source, undying};

use super::{contents, job};

pub fn replay(job_dir: &Path, rank: u32) -> Run {
    Run::bare(undying()).option("replay").arg(job_dir).args(["--rank", &rank.to_string()])
}

fn crashed(run: Run) -> Outcome {
    let outcome = run.file("seed", "17\n").stdin("23\n").finish();
    outcome.assert_exit(128 + 11);
    outcome
}

/// What the rank had printed before rank 5 crashed.
fn line_of(outcome: &Outcome, rank: u32) -> &str {
    let line = outcome.stdout.lines().find(|line| line.starts_with(&format!("rank {rank} ")));
    line.unwrap_or_else(|| panic!("{outcome}"))
}

#[test]
fn a_segfault_in_rank_5_of_8_is_reproduced_alone_under_gdb() {
    let outcome = crashed(job(8, &["crash"]).option("--record"));
    let (job_dir, before) = (outcome.path("job"), contents(&outcome.path("")));

    let alone = replay(&job_dir, 5).finish();
    alone.assert_exit(128 + 11);
    alone.assert_says(&["rank 5 crashed with SIGSEGV"]);
    assert_eq!(alone.stdout.trim(), line_of(&outcome, 5));

    let commands = ["break append", "run", "delete", "continue", "backtrace", "run", "backtrace"];
    let gdb = ["--", "gdb", "-nx", "-batch"]
        .into_iter()
        .chain(commands.into_iter().flat_map(|it| ["-ex", it]));
    let debugged = replay(&job_dir, 5).args(gdb).arg("--args").succeed();
    let token = line_of(&outcome, 5).rsplit(' ').next().unwrap();
    let is_crash = |line: &&str| {
        line.starts_with("#0") && line.contains("follow_bad_pointer") && line.contains(token)
    };
    assert_eq!(debugged.stdout.lines().filter(is_crash).count(), 2, "{debugged}");
    assert!(debugged.stdout.contains("Breakpoint 1, append"), "{debugged}");

    // This one read standard input, and was waiting for rank 5 when the job ended.
    let first = replay(&job_dir, 0).args(["--", "env"]).succeed();
    first.assert_says(&["rank 0 is at the end of its record", "MPI_Barrier"]);
    assert_eq!(first.stdout.trim(), line_of(&outcome, 0));
    assert!(before == contents(&outcome.path("")));
}

#[test]
fn a_failed_job_is_replayed_from_a_copy_when_its_program_and_outputs_are_gone() {
    let built = tempfile::tempdir().unwrap();
    let executable = built.path().join("solver");
    Run::bare("cp").arg(program("inspected.c")).arg(&executable).succeed();
    // Through a wrapper, which is not run again.
    let script = format!("{} crash; exit $?", executable.display());
    let outcome = crashed(Run::new(8, "sh").options(["--job-dir", "job"]).args(["-c", &script]));
    let laptop = tempfile::tempdir().unwrap();
    Run::bare("cp").arg("-r").arg(outcome.path("job")).arg(laptop.path()).succeed();
    fs::remove_dir_all(outcome.path("job")).unwrap();
    fs::remove_file(outcome.path("tokens.5")).unwrap();
    drop(built);

    let again = replay(&laptop.path().join("job"), 5);
    again.finish().assert_says(&["cannot find", "solver", "--program"]);
    let alone = again.arg("--program").arg(program("inspected.c")).finish();
    alone.assert_exit(128 + 11);
    assert_eq!(alone.stdout.trim(), line_of(&outcome, 5));
    assert!(!outcome.path("tokens.5").exists());
}

#[test]
fn neither_a_child_nor_the_rank_past_its_record_changes_a_file() {
    let running = job(1, &["writers"]).start();
    running.wait_for_stderr("the child wrote", 1);
    running.wait_for_stderr("the rank reads", 1);
    running.signal_launcher(Signal::TERM);
    running.wait_for_stderr("undying inspect", 1);
    let outcome = running.finish();
    let before = contents(&outcome.path(""));

    let alone = replay(&outcome.path("job"), 0).succeed();
    alone.assert_says(&["the child could not write"]);
    alone.assert_says(&["is at the end of its record", "read of standard input"]);
    let gdb = ["--", "gdb", "-nx", "-batch", "-ex", "run", "-ex", "backtrace"];
    let debugged = replay(&outcome.path("job"), 0).args(gdb).succeed();
    assert!(debugged.stdout.contains(" writers ()"), "{debugged}");
    assert!(before == contents(&outcome.path("")));
}

#[test]
fn a_rank_of_lammps_prints_the_same_alone() {
    let input = fs::read(source("melt.lammps")).unwrap();
    let run = Run::new(2, lammps()).options(["--record", "--job-dir", "job"]).file("in", input);
    let outcome = run.args(["-in", "in"]).succeed();
    let before = contents(&outcome.path(""));
    let alone = replay(&outcome.path("job"), 0).succeed();
    assert!(alone.stdout.contains("Total wall time") && alone.stdout == outcome.stdout, "{alone}");
    assert_eq!(alone.stderr, "undying: rank 0 exited with code 0\n");
    assert!(before == contents(&outcome.path("")));
}

#[test]
fn a_rank_that_takes_checkpoints_replays_without_taking_any() {
    let run = Run::new(3, program("checkpoints.c")).options(["--record", "--job-dir", "job"]);
    let outcome = run.arg("40").file("seed", "17\n").stdin("23\n").succeed();
    let before = contents(&outcome.path(""));
    let alone = replay(&outcome.path("job"), 0).succeed();
    let own = outcome.stdout.lines().filter(|line| line.starts_with("rank 0 "));
    assert!(alone.stdout.ends_with("rank 0 is done\n") && alone.stdout.lines().eq(own), "{alone}");
    assert!(before == contents(&outcome.path("")));
}
