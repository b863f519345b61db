//! What a launcher and a relay say over the relay's standard streams: a greeting, and then
//! frames.

use std::ffi::OsString;
use std::io::{self, BufRead};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use undying_protocol::control::Launch;

use crate::rollback::LocalRollback;

/// The relay's first line. A login script may have printed others before it.
pub const GREETING: &str = "undying relay ";

/// Each end sends something in every tick. Silence is counted in ticks, so that neither end blames
/// the other for its own pause.
pub const TICK: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub launch: Launch,
    /// The launched processes that go on this host, and how many the job has.
    pub processes: Vec<u32>,
    pub job_size: u32,
    pub ranks_per_process: u32,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: OsString,
    pub job_dir: OsString,
    pub started_ns: u64,
    /// To be carried out before the relay is ready.
    pub rollback: Option<LocalRollback>,
    /// The relay stops its ranks after this many silent ticks.
    pub lease: Option<u32>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Prepare(Box<Assignment>),
    /// Every relay is ready.
    Start,
    Beat,
    /// For process 0. Nothing is the end of the input.
    Input(Vec<u8>),
    Pmi {
        process: u32,
        number: u32,
        bytes: Vec<u8>,
    },
    /// To the launched process alone, or to all below it too.
    Signal {
        process: u32,
        signal: i32,
        is_for_tree: bool,
    },
    /// Report every death so far, and then answer.
    RollCall,
    /// Every rank of the job has run to its end.
    Finished,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Beat,
    /// With something to tell the user, perhaps.
    Ready(Option<String>),
    CannotRollBack(String),
    Started,
    CannotStart(String),
    Output {
        process: u32,
        stdout: Vec<u8>,
        stderr: Vec<u8>,
    },
    /// The last input is in the pipe.
    Fed,
    /// Nothing is the end of the connection.
    Pmi {
        process: u32,
        number: u32,
        bytes: Vec<u8>,
    },
    Ended {
        process: u32,
        pid: i32,
        status: i32,
    },
    Present,
}

/// It follows the greeting, and must be the same at both ends.
pub fn version() -> io::Result<String> {
    crate::frames::edition().map(|(version, size)| format!("{version} of {size} bytes"))
}

/// The relay's version, or `None` if it never spoke.
pub fn read_greeting(from: impl BufRead) -> Option<String> {
    let mut lines = from.take(1 << 20).split(b'\n').map_while(Result::ok);
    lines.find_map(|line| Some(String::from_utf8_lossy(&line).split_once(GREETING)?.1.to_owned()))
}
