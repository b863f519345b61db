//! `undying replay`: one rank of a job that has ended, run again alone.
//!
//! This process is the agent of a job in which nothing else runs. It loads the rank's streams, and
//! what the others sent it, into a new log. The rank then replays as after any kill, so its messages
//! are compared and not sent, and its changes to files are not made again. It stops where the
//! record does, and the kernel keeps it and its children from writing to any file.

mod agent;
mod confine;
mod load;
mod start;
mod wrapper;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use start::{START_COMMAND, start};
use undying_launcher::{Toolkit, say};

use self::agent::Agent;
use crate::Error;
use crate::record::Record;

pub struct Options {
    pub rank: u32,
    /// A command to run the rank under, such as `gdb --args`.
    pub wrapper: Vec<OsString>,
    /// Where the rank's executable is now.
    pub program: Option<PathBuf>,
    pub writable: Vec<PathBuf>,
    pub toolkit: Toolkit,
}

/// Returns the exit code of the rank, or of its wrapper.
pub fn run(job_dir: &Path, options: &Options) -> Result<u8, Error> {
    let record = Record::open(job_dir)?;
    let rank = record.check_rank(options.rank)?;
    let replay = || -> Result<u8, Box<dyn std::error::Error>> {
        let origin = record.origin(rank)?.ok_or_else(|| match record.damage().first() {
            Some(damage) => damage.to_string(),
            None => "the record does not show it reaching MPI_Init".into(),
        })?;
        let mut agent = Agent::new(&record, rank)?;
        let plan = start::Plan::new(&record.manifest, origin, options, agent.address())?;
        load::streams(&record, &agent.host, rank)?;
        agent.input = load::input(&record, rank)?;
        if record.head.is_none() {
            say("the record is not complete, so the replay may stop early");
        }
        confine::forbid_writes(&options.writable)?;
        Ok(agent.run(&plan, &options.wrapper)?)
    };
    replay().map_err(|error| Error::Replay(options.rank, error.to_string()))
}
