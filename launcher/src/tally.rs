//! What a launcher leaves for `undying chaos` to plan and judge by.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use undying_protocol::control;

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// How many messages each rank sent.
    pub sends: Vec<u64>,
    pub had_snapshots: bool,
    /// Every rank ran to its end, whatever its exit code.
    pub completed: bool,
    /// The faults that hit something.
    pub landed: u64,
    pub job_restarts: u32,
}

impl Tally {
    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        fs::write(path, control::encode(&(VERSION, self)).map_err(io::Error::other)?)
    }

    /// `None` if the launcher did not get as far as to write one.
    pub fn read(path: &Path) -> Option<Tally> {
        let (version, tally): (u32, Tally) = control::decode(&fs::read(path).ok()?).ok()?;
        (version == VERSION).then_some(tally)
    }
}
