//! Looking inside a job: while it runs, from the record that it left, and by replaying one rank.
//!
//! A record is input like any other: it may be damaged, and the text in it came from a program.

#![forbid(unsafe_code)]

mod damage;
mod history;
mod log;
mod payload;
mod record;
pub mod replay;
pub mod status;
mod text;
mod views;
mod waits;

use std::io;
use std::path::PathBuf;

pub use text::Format;
pub use undying_protocol::label::Call;
pub use views::{Filter, View, check, show};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0:?} is not a job directory: {1}; a job leaves one if it fails, or runs with --record"
    )]
    NotAJob(PathBuf, String),
    #[error("the job in {0:?} left no record; one that succeeds does so only with --record")]
    NoRecord(PathBuf),
    #[error(transparent)]
    Unreadable(#[from] undying_log::sealed::Error),
    #[error("the job has no rank {rank}: it has {ranks} ranks, numbered from 0")]
    NoSuchRank { rank: u32, ranks: u32 },
    #[error("cannot replay rank {0}: {1}")]
    Replay(u32, String),
    #[error(transparent)]
    Reach(#[from] undying_launcher::Error),
    #[error(transparent)]
    Attach(#[from] undying_log::AttachError),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

impl Error {
    /// Whoever was reading the output has had enough, as `head` does.
    pub fn is_broken_pipe(&self) -> bool {
        matches!(self, Error::Output(error) if error.kind() == io::ErrorKind::BrokenPipe)
    }
}
