//! Why a job could not start, or the launcher could not go on.

use std::io;
use std::path::PathBuf;

/// The exit code of a job whose output changed when it was restarted.
pub(crate) const OUTPUT_CHANGED: u8 = 75;
pub(crate) const BROKEN_PIPE: u8 = 128 + 13;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {0:?}: no such program{hint}", hint = if .0.exists() { format!("; did you mean ./{}?", .0.display()) } else { "; check its path, and PATH".into() })]
    NoSuchProgram(PathBuf),
    #[error(
        "cannot run {0:?}: it is not an executable file; compile it, put its interpreter first, or `chmod +x` it"
    )]
    NotExecutable(PathBuf),
    #[error(
        "{0:?} has MPICH linked in statically; link it with `undying cc`, or run it with --native"
    )]
    StaticMpi(PathBuf),
    #[error(
        "a program of rank {0} has an MPI of its own linked in; link it with `undying cc`, or run it with --native"
    )]
    OwnMpi(undying_protocol::Rank),
    #[error(
        "{program:?} is linked to {library}, the ABI of {vendor}; Undying has MPICH's, so rebuild it with `undying cc` or with MPICH"
    )]
    ForeignAbi { program: PathBuf, library: String, vendor: &'static str },
    #[error("there is no rank {rank} to strike: the job has only {ranks} ranks, numbered from 0")]
    NoSuchRank { rank: u32, ranks: u32 },
    #[error("there is no link to cut: only --transport tcp makes connections within a host")]
    NoLinks,
    #[error(transparent)]
    Hosts(#[from] undying_hosts::Error),
    #[error("{0}")]
    Usage(String),
    #[error("{0}")]
    Host(String),
    #[error("{0} has no process just now")]
    NoVictim(String),
    #[error(transparent)]
    NoJob(#[from] undying_tether::registry::FindError),
    #[error("another job is using {0:?}; `undying status` lists your jobs")]
    JobDirBusy(PathBuf),
    #[error(
        "{0:?} holds a job's checkpoints; continue it with `undying resume`, or name another --job-dir"
    )]
    JobDirResumable(PathBuf),
    #[error("{0:?} is not Undying's, and a job directory needs that name; name another --job-dir")]
    JobDirTaken(PathBuf),
    #[error("cannot resume: {0}")]
    Resume(String),
    #[error("cannot put the job's files back: {0}")]
    Rollback(String),
    #[error(transparent)]
    Log(#[from] undying_log::AttachError),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
}

impl Error {
    /// Whoever closed the pipe had seen enough.
    pub(crate) fn is_broken_pipe(&self) -> bool {
        matches!(self, Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe)
    }

    /// As a shell would give it.
    pub fn exit_code(&self) -> u8 {
        match self {
            Error::NoSuchProgram(_) => 127,
            Error::NotExecutable(_)
            | Error::StaticMpi(_)
            | Error::OwnMpi(_)
            | Error::ForeignAbi { .. } => 126,
            Error::NoSuchRank { .. } | Error::NoLinks | Error::Hosts(_) | Error::Usage(_) => 2,
            _ => 1,
        }
    }
}

pub trait During<T> {
    /// Names what was being done, to follow "cannot".
    fn during(self, action: impl ToString) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: impl ToString) -> Result<T, Error> {
        self.map_err(|source| Error::Io { action: action.to_string(), source: source.into() })
    }
}
