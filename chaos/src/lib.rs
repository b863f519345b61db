//! `undying chaos`: runs a program once in peace and then under seeded faults, and compares.

#![forbid(unsafe_code)]

mod campaign;
mod compare;
mod plan;
mod report;
mod runner;
mod workspace;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub use campaign::run;
pub use compare::Ignored;
pub use regex_lite::Regex;
pub use report::{Report, Trial, Verdict};
use undying_launcher::Transport;

pub struct Spec {
    /// The `undying` binary.
    pub launcher: PathBuf,
    pub ranks: u32,
    pub transport: Transport,
    /// More options for `undying run`.
    pub options: Vec<String>,
    pub command: Vec<OsString>,
    pub input: Option<PathBuf>,
    pub seed: u64,
    pub runs: u32,
    /// Random kills instead of a plan.
    pub mtbf: Option<Duration>,
    pub ignored: Ignored,
    /// A faulty run that takes longer has hung. The default follows the clean run's time.
    pub timeout: Option<Duration>,
    /// The most bytes of the working directory to copy.
    pub max_copy: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the run without faults {0}")]
    CleanRun(String),
    #[error(
        "each run gets a copy of the working directory, and this one holds more than --max-copy; \
         start in a directory that has only the job's inputs"
    )]
    TooLarge,
    #[error("stopped by a signal")]
    Stopped(i32),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

/// Names what was being done, to follow "cannot".
fn during<E: Into<io::Error>>(action: impl ToString) -> impl FnOnce(E) -> Error {
    move |source| Error::Io { action: action.to_string(), source: source.into() }
}
