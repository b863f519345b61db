//! A program's own checkpoints: one rank going back to one, the whole job going back to a line of
//! them, and `undying resume`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use undying_integration_tests::{
    Job, Outcome, Run, Signal, Transport, files_in, lines, on_both_transports, program, resume,
    rust_example, start_until, stopped_at,
};

const RANKS: u32 = 3;
const STEPS: u64 = 120;

on_both_transports!(a_rank_without_snapshots_goes_back_alone, a_resumed_job_can_be_resumed);

fn run_of(executable: &Path, steps: u64) -> Run {
    Run::new(RANKS, executable)
        .options(["--job-dir", "job"])
        .arg(steps.to_string())
        .file("seed", "17\n")
        .stdin("23\n")
}

fn run() -> Run {
    run_of(&program("checkpoints.c"), STEPS)
}

static CLEAN: LazyLock<Outcome> = LazyLock::new(|| run().succeed());

fn kill_everything(job: Job) -> Outcome {
    job.signal_all(Signal::KILL);
    job.finish()
}

/// A job that was stopped as at a time limit, with two committed lines.
fn stopped(run: Run) -> Outcome {
    let job = start_until(run, RANKS, 65);
    job.wait_for("two lines", |job| (lines(&job.path("job")).len() == 2).then_some(()));
    job.signal_launcher(Signal::TERM);
    let outcome = job.finish();
    outcome.assert_exit(128 + 15);
    outcome.assert_says(&["undying resume", "job"]);
    outcome
}

#[track_caller]
fn assert_clean_files(outcome: &Outcome, clean: &Outcome) {
    for rank in 0..RANKS {
        outcome.assert_same_file(clean, &format!("history.{rank}"));
        outcome.assert_same_file(clean, &format!("latest.{rank}"));
    }
}

#[track_caller]
fn assert_continues(parts: &[&Outcome], clean: &Outcome) {
    clean.assert_is_made_of(parts, RANKS);
    assert_clean_files(parts[0], clean);
}

#[track_caller]
fn assert_refused(run: Run, words: &[&str]) {
    let outcome = run.finish();
    outcome.assert_exit(1);
    outcome.assert_says(words);
    assert_eq!(outcome.stdout, "");
}

fn contents(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let read = |path: PathBuf| {
        if path.is_dir() { contents(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] }
    };
    paths.into_iter().flat_map(read).collect()
}

#[test]
fn misuse_gets_an_error_code_and_a_reason() {
    let outcome = Run::new(2, program("checkpoint_misuse.c")).succeed();
    outcome.assert_says(&[
        "undying_checkpoint failed",
        "communicator that was made after the prologue",
    ]);
}

fn a_rank_without_snapshots_goes_back_alone(transport: Transport) {
    let faults = ["rank:1@msg:150", "rank:0@msg:400", "rank:1@msg:300"];
    let outcome = run().transport(transport).env("THREADED", "1").kills(faults).succeed();
    assert_eq!(outcome.restarted_ranks(), [0, 1, 1], "{outcome}");
    assert_eq!(outcome.stderr.matches("restarting it from its checkpoint").count(), 3, "{outcome}");
    outcome.assert_says(&["rank 0 was restored at step"]);
    outcome.assert_same_lines_by_rank(&CLEAN, RANKS);
    assert_clean_files(&outcome, &CLEAN);
}

#[test]
fn a_checkpoint_keeps_what_the_c_library_has_read_ahead() {
    let numbers: String = (0..60).map(|number| format!("{number:200}\n")).collect();
    let run = Run::new(2, program("read_ahead.c")).file("table", numbers.clone()).stdin(numbers);
    let faults = ["rank:0@msg:10", "rank:0@msg:14", "rank:1@msg:30", "rank:0@msg:50"];
    let outcome = run.clone().env("UNDYING_SNAPSHOTS", "off").kills(faults).succeed();
    assert_eq!(outcome.stderr.matches("restarting it from its checkpoint").count(), 4, "{outcome}");
    outcome.assert_same_lines_by_rank(&run.succeed(), 2);
}

#[test]
fn persistent_requests_of_the_prologue_go_on_from_a_checkpoint() {
    let run = Run::new(RANKS, program("persistent.c")).env("UNDYING_SNAPSHOTS", "off");
    let clean = run.succeed();
    let killed = run.clone().kills(["rank:1@msg:26", "rank:0@msg:38", "rank:2@msg:56"]).succeed();
    killed.assert_never_says("diverged");
    assert_eq!(killed.stderr.matches("restarting it from its checkpoint").count(), 3, "{killed}");
    killed.assert_same_lines_by_rank(&clean, RANKS);

    let first = stopped_at(run, RANKS, 23);
    let rest = resume(&first.path("job")).succeed();
    rest.assert_never_says("diverged");
    clean.assert_is_made_of(&[&first, &rest], RANKS);
}

#[test]
fn checkpoints_let_the_log_be_trimmed_around_the_prologue() {
    // 120 steps of 400 KB each are far more than the log may hold.
    let large = || run().arg("50000").env("THREADED", "1");
    let outcome = large()
        .options(["--log-memory", "8MiB", "--log-disk", "24MiB"])
        .kill("rank:2@msg:400")
        .succeed();
    assert_eq!(outcome.restarted_ranks(), [2], "{outcome}");
    outcome.assert_says(&["rank 2", "from its checkpoint"]);
    outcome.assert_same_lines_by_rank(&large().succeed(), RANKS);
}

#[test]
fn a_rust_program_keeps_serde_values() {
    let run = Run::new(RANKS, rust_example("relay")).arg("1000").env("UNDYING_SNAPSHOTS", "off");
    let killed = run.clone().kill("rank:1@msg:450").kill("rank:0@msg:777").succeed();
    killed.assert_says(&["rank 1", "from its checkpoint 4"]);
    killed.assert_says(&["rank 0", "from its checkpoint 7"]);
    assert_eq!(killed.stdout.lines().count(), RANKS as usize);
    killed.assert_same_lines(&run.succeed());
}

#[test]
fn a_divergence_takes_the_job_back_to_its_last_line() {
    let job = start_until(run().env("THREADED", "1").env("FICKLE_AT", "62"), RANKS, 64);
    job.wait_for("a line", |job| lines(&job.path("job")).pop());
    job.find(1, "checkpoints").signal(Signal::KILL);
    job.wait_for_stderr("restarting the whole job from its last committed line", 1);
    job.wait_for_stderr("rank 0 was restored", 1);
    let first = kill_everything(job);
    first.assert_says(&["rank 1 diverged"]);
    let rest = resume(&first.path("job")).succeed();
    assert_continues(&[&first, &rest], &CLEAN);
}

fn a_resumed_job_can_be_resumed(transport: Transport) {
    let job = start_until(run().transport(transport), RANKS, 45);
    let job_dir = job.path("job");
    job.wait_for("a line", |_| lines(&job_dir).pop());
    let first = kill_everything(job);

    let newest = lines(&job_dir).pop();
    let job = start_until(resume(&job_dir), RANKS, 95);
    job.wait_for("a newer line", |_| {
        lines(&job_dir).pop().filter(|line| Some(line) != newest.as_ref())
    });
    let second = kill_everything(job);

    let third = resume(&job_dir).kill("rank:1@msg:520").succeed();
    for rank in 0..RANKS {
        third.assert_says(&[&format!("undying: rank {rank} resumes from its checkpoint ")]);
    }
    assert!(!third.stdout.contains("set up"), "{third}");
    assert_continues(&[&first, &second, &third], &CLEAN);
    assert_refused(resume(&job_dir), &["already finished"]);
}

/// Kills land in the writing of checkpoints, the commit of lines, and the resuming itself.
#[test]
fn a_job_that_is_killed_outright_again_and_again_ends_right() {
    let long = || run_of(&program("checkpoints.c"), 1500);
    let job = long().env("STOP_AT", "1490").start();
    let job_dir = job.path("job");
    job.wait_for("a line", |_| lines(&job_dir).pop());
    let mut parts = vec![kill_everything(job)];
    for round in 0..24 {
        let job = resume(&job_dir).env("STOP_AT", "1490").start();
        let is_far_enough = |job: &Job| match round % 4 {
            0 => job.stderr().contains("resumes from"),
            _ => job.stdout().lines().count() >= 7 * round || job.stderr().contains(" waits"),
        };
        job.wait_for("some progress", |job| is_far_enough(job).then_some(()));
        parts.push(kill_everything(job));
    }
    parts.push(resume(&job_dir).succeed());
    assert_continues(&parts.iter().collect::<Vec<_>>(), &long().succeed());
}

#[cfg(debug_assertions)]
#[test]
fn a_rank_survives_a_kill_at_each_step_of_a_checkpoint_and_a_jump() {
    for point in [
        "checkpoint-begun",
        "checkpoint-written",
        "checkpoint-reported",
        "jump-begun",
        "jump-reported",
    ] {
        let armed = tempfile::tempdir().unwrap();
        fs::write(armed.path().join(point), "").unwrap();
        let run = run().env("UNDYING_SNAPSHOTS", "off").env("UNDYING_FAIL_POINTS", armed.path());
        let outcome = run.kill("rank:1@msg:150").succeed();
        assert_eq!(outcome.restarted_ranks().len(), 2, "{point}: {outcome}");
        assert!(!outcome.stderr.contains("whole job"), "{point}: {outcome}");
        outcome.assert_same_lines_by_rank(&CLEAN, RANKS);
        assert_clean_files(&outcome, &CLEAN);
    }
}

#[cfg(debug_assertions)]
#[test]
fn a_job_survives_its_launchers_death_at_each_step_of_a_commit() {
    let long = || run_of(&program("checkpoints.c"), 260);
    let mut parts = vec![stopped(long())];
    let (job_dir, armed) = (parts[0].path("job"), tempfile::tempdir().unwrap());
    let points =
        ["line-cut", "line-drafted", "files-rolled-back", "line-committed", "line-replaced"];
    for (turn, point) in (1..).zip(points) {
        fs::write(armed.path().join(point), "").unwrap();
        // Each turn gets far enough for every rank to take a new checkpoint.
        let run = resume(&job_dir).env("STOP_AT", (65 + 30 * turn).to_string());
        let part = run.env("UNDYING_FAIL_POINTS", armed.path()).finish();
        assert_eq!(part.status.code(), None, "{point}: {part}");
        parts.push(part);
    }
    parts.push(resume(&job_dir).succeed());
    assert_continues(&parts.iter().collect::<Vec<_>>(), &long().succeed());
}

#[test]
fn a_damaged_newest_checkpoint_falls_back_to_the_line_before() {
    let first = stopped(run());
    let job_dir = first.path("job");
    let newest = lines(&job_dir).pop().unwrap();
    let mut bytes = fs::read(&newest).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&newest, bytes).unwrap();
    let rest = resume(&job_dir).succeed();
    rest.assert_says(&["is damaged", "falling back"]);
    assert_continues(&[&first, &rest], &CLEAN);
}

#[test]
fn what_cannot_be_resumed_is_refused_and_left_as_it_is() {
    let executable = tempfile::tempdir().unwrap();
    let executable = executable.path().join("checkpoints");
    fs::copy(program("checkpoints.c"), &executable).unwrap();
    let (first, other) = (stopped(run_of(&executable, STEPS)), stopped(run()));
    let job_dir = first.path("job");
    let checkpoints = files_in(&job_dir, "checkpoints", "rank-1.");
    let foreign =
        fs::read(files_in(&other.path("job"), "checkpoints", "rank-1.").pop().unwrap()).unwrap();

    let spoil = |paths: &[PathBuf], change: &dyn Fn(Vec<u8>) -> Option<Vec<u8>>, words: &[&str]| {
        let originals: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
        for (path, original) in paths.iter().zip(&originals) {
            change(original.clone())
                .map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes))
                .unwrap();
        }
        let before = contents(&first.path(""));
        assert_refused(resume(&job_dir), words);
        assert!(contents(&first.path("")) == before, "a refusal changed something");
        paths.iter().zip(originals).for_each(|(path, original)| fs::write(path, original).unwrap());
    };
    let with_version = |mut bytes: Vec<u8>| {
        bytes[12] = 99;
        Some(bytes)
    };
    spoil(&checkpoints, &|_| None, &["cannot resume", "rank-1.", "is missing"]);
    spoil(&checkpoints, &|_| Some(foreign.clone()), &["cannot resume", "another job"]);
    spoil(&checkpoints, &|_| Some(vec![b'x'; 99]), &["cannot resume", "is not a checkpoint"]);
    spoil(&checkpoints, &with_version, &["cannot resume", "version 99, newer"]);
    spoil(&[executable], &|bytes| Some([bytes, vec![0]].concat()), &["program", "has changed"]);
    spoil(&lines(&job_dir), &|_| None, &["no committed line", "--from-start"]);
    assert_refused(Run::new(1, "true").option("--job-dir").option(&job_dir), &["undying resume"]);

    let running = start_until(resume(&job_dir), RANKS, 100);
    assert_refused(resume(&job_dir), &["another job is using"]);
    let second = kill_everything(running);
    assert_continues(&[&first, &second, &resume(&job_dir).succeed()], &CLEAN);
}

#[test]
fn a_changed_input_stops_the_resume_and_keeps_the_checkpoints() {
    let first = stopped(run());
    fs::write(first.path("seed"), "18\n").unwrap();
    let refused = resume(&first.path("job")).finish();
    refused.assert_exit(1);
    refused.assert_says(&["diverged", "inputs changed"]);
    // The other ranks may meanwhile have replayed some of what the line holds.
    assert!(refused.lines_of(0).is_empty(), "{refused}");
    fs::write(first.path("seed"), "17\n").unwrap();
    assert_continues(&[&first, &resume(&first.path("job")).succeed()], &CLEAN);
}

#[test]
fn from_the_start_puts_the_files_back_and_runs_it_all() {
    let first = kill_everything(start_until(run(), RANKS, 5));
    assert_refused(resume(&first.path("job")), &["no committed line"]);
    let again = resume(&first.path("job")).option("--from-start").stdin("23\n").succeed();
    again.assert_same_lines_by_rank(&CLEAN, RANKS);
    assert_clean_files(&first, &CLEAN);
}
