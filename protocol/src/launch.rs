//! What each rank runs.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// Holds `MPI_APPNUM` in a rank's environment.
pub const APPNUM_VARIABLE: &str = "UNDYING_APPNUM";

/// One of a job's programs. They take its ranks in order. Job directories store this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    pub ranks: u32,
    pub executable: OsString,
    pub arguments: Vec<OsString>,
    /// Added to the job's environment. Of two with one name, the later wins.
    pub environment: Vec<(OsString, OsString)>,
    /// Absolute. Without it, the job's directory.
    pub directory: Option<OsString>,
}

impl Program {
    pub fn new(ranks: u32, executable: OsString, arguments: Vec<OsString>) -> Program {
        Program { ranks, executable, arguments, ..Program::default() }
    }

    /// A variable as the program will see it, given the job's own value.
    pub fn variable(&self, name: &str, inherited: Option<OsString>) -> Option<OsString> {
        let own = self.environment.iter().rfind(|(known, _)| known == name);
        own.map(|(_, value)| value.clone()).or(inherited)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Thread,
    Core,
    Numa,
    Socket,
}

/// Each rank of a host, in turn, is confined to the next `width` units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub unit: Unit,
    pub width: u32,
}

/// The user's commands, as a daemon gets them on its standard input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub programs: Vec<Program>,
    pub binding: Option<Binding>,
    /// The soft limit on open files that the launcher was started with.
    pub open_files: Option<u64>,
}

/// The program that a rank of the job runs, and its number.
pub fn program_of(programs: &[Program], rank: Rank) -> (usize, &Program) {
    let mut end = 0;
    let found = programs.iter().enumerate().find(|(_, program)| {
        end += program.ranks;
        rank.0 < end
    });
    found.expect("a job's programs cover its ranks")
}

/// Whose ABI an MPI library has, by its file name, if that is not MPICH's.
pub fn foreign_abi(library: &str) -> Option<&'static str> {
    let (name, version) = library.split_once(".so.")?;
    match (name, version.split('.').next()?) {
        ("libmpi", "1" | "20" | "40") => Some("Open MPI"),
        ("libmpi_abi", _) => Some("the MPI 5 standard"),
        _ => None,
    }
}
