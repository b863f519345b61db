//! What the launcher, the daemons and the ranks tell one another.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bincode::Options;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use crate::blow::{Blow, Victim};
pub use crate::launch::Launch;
use crate::{Divergence, Rank};

/// The most that an encoded control message may take. It is above Linux's limit on a command line.
pub const MAX_ENCODED: u64 = 16 << 20;

pub fn encode(message: &impl Serialize) -> bincode::Result<Vec<u8>> {
    bincode::options().with_limit(MAX_ENCODED).serialize(message)
}

/// Decodes the message at the start of `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> bincode::Result<T> {
    bincode::options().with_limit(MAX_ENCODED).allow_trailing_bytes().deserialize(bytes)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    /// Shared memory within a host.
    #[default]
    Auto,
    /// Sockets, even within a host.
    Tcp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDivergence {
    /// Start the whole job again.
    #[default]
    Restart,
    /// Go on if only the contents of a message or a write differ.
    Continue,
}

/// What every process of a job knows about it. Fixed when the job starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub ranks: u32,
    pub transport: Transport,
    pub on_divergence: OnDivergence,
    /// Proves to a peer's daemon that a connection belongs to this job.
    pub secret: [u8; 32],
    /// Absolute. It is created when something first has to go there.
    pub job_dir: PathBuf,
    /// Host-local room for temporary files.
    pub scratch: PathBuf,
    /// The real-time clock when the job started, in nanoseconds since 1970.
    pub started_ns: u64,
    /// Bytes of log that each rank keeps in memory, and then on disk.
    pub log_memory: u64,
    pub log_disk: u64,
    /// How many cores the ranks of this host share.
    pub cores: u32,
    /// The agent copies every stream to the job directory, and ranks keep a timeline.
    pub record: bool,
    /// One rank of a job that has ended is being replayed, with no other.
    pub solo: bool,
    /// The agent asks its ranks for images of its own accord, and for a last one on `SIGTERM`.
    pub images: bool,
    /// How often. By default that follows their cost.
    pub image_interval: Option<Duration>,
    /// The job has more than one host, spares included.
    pub several_hosts: bool,
    /// The ports that daemons may listen on. `None` is any.
    pub ports: Option<RangeInclusive<u16>>,
    /// The host on which each rank first started. It stays the same when the rank moves.
    pub home_of_rank: Vec<u32>,
    /// How collectives choose their strategies, encoded. Empty for a job that was stored without it.
    pub strategies: Vec<u8>,
}

/// How many bytes a rank has read from its standard input, and written to its two outputs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub stdin: u64,
    pub stdout: u64,
    pub stderr: u64,
}

/// A message to the launcher. Those marked *asked* are answered, and their sender waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    /// The daemon takes orders, and listens on this loopback port if the job uses sockets.
    DaemonReady {
        port: u16,
    },
    /// The daemon has caught up with this value of the gates' `routes`: no stream of a rank that
    /// has left its host will grow, until that rank is back.
    Rerouted {
        routes: u64,
    },
    /// *Asked*, and answered once the launcher has every determinant that this host has logged.
    KeepDeterminants,
    SpawnFailed {
        reason: String,
    },
    /// A child of the reporter has ended, with this wait status. It may be reported twice.
    Ended {
        pid: i32,
        status: i32,
    },
    /// *Asked.* This process, which a wrapper waits for, stays behind as the rank's stub.
    Stub {
        pid: i32,
    },
    /// The stub could not fork the rank, and is to start it from `main`.
    StartAfresh,
    /// *Asked.* This process is now the rank: it is in `MPI_Init`, or is a snapshot that woke.
    Joined {
        pid: i32,
    },
    /// The rank has caught up with its last incarnation.
    Recovered {
        messages: u64,
        bytes: u64,
    },
    /// The rank has left `MPI_Finalize`.
    Finalized,
    /// *Asked*, and never answered: the job ends.
    Abort {
        code: i32,
        reason: String,
    },
    /// *Asked*, and answered only if the rank is to go on.
    Diverged(Divergence),
    /// *Asked*, and never answered: part of the log is gone, for this reason.
    LogLost(String),
    /// *Asked.* The rank has sent the message at which a fault is to be injected.
    Tripped,
    /// From `undying kill`, which waits for the answer on a pipe of its own.
    Strike {
        blow: Blow,
        answer_to: AnswerPipe,
    },
    /// *Asked.* The answer holds the rank's marks.
    MarkStreams,
    /// *Asked.* What the rank reads and writes next comes at these marks.
    SeekStreams(Marks),
    /// *Asked.* This process is the rank's new snapshot, and the one before it can go.
    Parked {
        pid: i32,
    },
    /// *Asked.* The rank's draft is a whole checkpoint. If its prologue is not `replayable`,
    /// nothing can go on from it.
    Checkpointed {
        takes_snapshots: bool,
        replayable: bool,
    },
    /// *Asked.* This fork of the rank writes its image once the orders name it.
    Imaging {
        writer: i32,
    },
    /// *Asked.* The rank cannot be imaged now, for this reason.
    ImageDeclined(String),
    /// Its writer has given up, for this reason.
    ImageFailed(String),
    /// *Asked*, and never answered: the rank cannot start from its image, for this reason.
    ImageRefused(String),
    /// *Asked.* The rank has replayed its prologue or loaded its image, and goes on from there.
    Jumped,
    /// *Asked*, and never answered: a rank that is replayed alone would next do this, which it never did.
    PastRecord(String),
    /// Something that the user should hear, once per job.
    Notice(String),
    /// For the launcher's book, once it has every determinant that this host has logged. If it is
    /// *asked*, the answer is the book's.
    AboutFiles {
        question: crate::file_book::Question,
        is_asked: bool,
    },
}

/// A pipe of a process outside the job. The inode tells it from whatever reuses the two numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AnswerPipe {
    pub pid: i32,
    pub descriptor: i32,
    pub inode: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signed {
    pub rank: Rank,
    pub report: Report,
}
