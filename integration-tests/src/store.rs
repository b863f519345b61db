//! What a job has stored in its directory, and going on from there.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Job, Outcome, Run, Signal, undying};

/// Starts a program that obeys `$STOP_AT`, and returns once all its ranks wait at `step`.
#[track_caller]
pub fn start_until(run: Run, ranks: u32, step: u32) -> Job {
    let job = run.env("STOP_AT", step.to_string()).start();
    job.wait_for_stderr(" waits", ranks as usize);
    job
}

/// Stops such a program there, as a time limit would, once its directory `job` has a committed line.
#[track_caller]
pub fn stopped_at(run: Run, ranks: u32, step: u32) -> Outcome {
    let job = start_until(run.options(["--job-dir", "job"]), ranks, step);
    job.wait_for("a line", |job| lines(&job.path("job")).pop());
    job.signal_launcher(Signal::TERM);
    job.finish()
}

pub fn resume(job_dir: &Path) -> Run {
    Run::bare(undying()).option("resume").arg(job_dir)
}

/// The numbered files in one of its folders, oldest first.
pub fn files_in(job_dir: &Path, folder: &str, prefix: &str) -> Vec<PathBuf> {
    let number =
        |path: &Path| path.file_name()?.to_str()?.strip_prefix(prefix)?.parse::<u64>().ok();
    let entries = fs::read_dir(job_dir.join(folder)).into_iter().flatten().flatten();
    let mut found: Vec<_> =
        entries.map(|entry| entry.path()).filter(|path| number(path).is_some()).collect();
    found.sort_by_key(|path| number(path));
    found
}

pub fn lines(job_dir: &Path) -> Vec<PathBuf> {
    files_in(job_dir, "lines", "line-")
}
