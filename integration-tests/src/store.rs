//! What a job has stored in its directory, and going on from there.

use std::fs;
use std::path::{Path, PathBuf};

use crate::{Run, undying};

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
