//! The files of a record. Each is a [`sealed`] file, and all but the last grow as the job runs.

use std::ffi::OsString;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use undying_log::archive::Run;
use undying_log::sealed::{self, Kind};
use undying_protocol::notes::Usage;
use undying_protocol::{Incarnation, Rank};

use crate::RankState;

const DIRECTORY: &str = "record";
/// Within it, until the job ends: what each of several hosts has copied.
pub(crate) const SHARES: &str = "shares";
/// The most items in one section of the index.
pub const CHUNK: usize = 4096;
/// The most bytes in one section of the timeline or the input.
pub const MOST_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// One [`Manifest`].
    Job,
    /// [`Entry`] after entry.
    Events,
    /// An [`Origin`] for each rank that reached `MPI_Init`.
    Origins,
    /// An archive of every rank's own streams.
    Log,
    /// Each section is a rank's number in 8 bytes, then some of its packed moments.
    Timeline,
    /// What rank 0 read from its standard input, in pieces.
    Input,
    /// An [`IndexHead`], then lists of tallies, then lists of [`Placed`] runs. It is written last.
    Index,
}

impl Part {
    pub const ALL: [Part; 7] = [
        Part::Job,
        Part::Events,
        Part::Origins,
        Part::Log,
        Part::Timeline,
        Part::Input,
        Part::Index,
    ];

    fn describe(self) -> (&'static str, Kind) {
        let (file, tag, name) = match self {
            Part::Job => ("job.rec", b"rjob", "a job's description"),
            Part::Events => ("events.rec", b"revt", "a list of events"),
            Part::Origins => ("origins.rec", b"rorg", "a list of commands"),
            Part::Log => ("log.rec", b"rlog", "a recorded log"),
            Part::Timeline => ("timeline.rec", b"rtim", "a timeline"),
            Part::Input => ("input.rec", b"rinp", "a recorded input"),
            Part::Index => ("index.rec", b"ridx", "an index"),
        };
        (file, Kind { tag: *tag, version: 1, name })
    }

    pub fn path(self, job_dir: &Path) -> PathBuf {
        self.path_in(&directory(job_dir))
    }

    pub fn open(self, job_dir: &Path) -> Result<sealed::Reader, sealed::Error> {
        self.open_in(&directory(job_dir))
    }

    pub(crate) fn path_in(self, folder: &Path) -> PathBuf {
        folder.join(self.describe().0)
    }

    pub(crate) fn open_in(self, folder: &Path) -> Result<sealed::Reader, sealed::Error> {
        sealed::Reader::open(&self.path_in(folder), self.describe().1)
    }

    pub(crate) fn create(self, folder: &Path) -> io::Result<sealed::Writer> {
        let mut file = sealed::Writer::create(&self.path_in(folder), self.describe().1)?;
        file.flush().map(|()| file)
    }
}

pub fn directory(job_dir: &Path) -> PathBuf {
    job_dir.join(DIRECTORY)
}

pub(crate) fn create_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// The log's size is noted less and less often as the job ages.
pub(crate) fn between_samples(age: Duration) -> Duration {
    Duration::from_millis(100).max(age / 200)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub command: Vec<OsString>,
    pub directory: OsString,
    pub ranks: u32,
    pub host: String,
    pub over_sockets: bool,
    /// It ran with `--record`.
    pub recorded: bool,
    /// Its start, in ns since 1970 and in ns of the monotonic clock.
    pub started_ns: u64,
    pub origin_ns: u64,
    /// Where the MPI library was that its ranks preloaded.
    pub library_dir: Option<OsString>,
}

/// How the process began that became a rank. Under a wrapper, that is not the job's command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub rank: Rank,
    pub executable: OsString,
    pub arguments: Vec<OsString>,
    /// `NAME=VALUE`, in the order that the process saw.
    pub environment: Vec<OsString>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Since the job's start.
    pub time: Duration,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogSize {
    pub memory: u64,
    pub disk: u64,
    /// Given up since the job last started.
    pub trimmed: u64,
}

impl std::iter::Sum for LogSize {
    fn sum<I: Iterator<Item = LogSize>>(sizes: I) -> LogSize {
        sizes.fold(LogSize::default(), |sum, size| LogSize {
            memory: sum.memory + size.memory,
            disk: sum.disk + size.disk,
            trimmed: sum.trimmed + size.trimmed,
        })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// A process became the rank.
    Joined {
        rank: Rank,
        incarnation: Incarnation,
        pid: i32,
    },
    /// The rank died, and `rung` of the ladder was taken. `lost` is the age of its recovery point.
    Failed {
        rank: Rank,
        cause: String,
        rung: u8,
        lost: Option<Duration>,
    },
    Recovered {
        rank: Rank,
        messages: u64,
        bytes: u64,
    },
    DaemonFailed {
        rank: Rank,
        cause: String,
    },
    DaemonRecovered {
        rank: Rank,
    },
    /// Every rank went back, and the log was emptied.
    Restarted {
        reason: String,
    },
    /// The rank's `number`th. A long job notes fewer and fewer of them.
    Snapshot {
        rank: Rank,
        number: u64,
    },
    /// Likewise.
    Checkpoint {
        rank: Rank,
        number: u64,
    },
    LineCommitted {
        generation: u64,
    },
    /// The sums over all ranks.
    Log(LogSize),
    Notice(String),
    /// Why the job did not run to its end.
    Stopped {
        culprit: Option<Rank>,
        reason: String,
    },
    /// How the job's end found a rank.
    Left(Box<RankState>),
    Ended {
        code: u8,
    },
    /// What each strategy had done on a rank when the job ended.
    Strategies {
        rank: Rank,
        usage: Vec<Usage>,
    },
    /// These ranks start on a host. Without this event, all are on the [`Manifest`]'s.
    Placed {
        host: String,
        ranks: Vec<Rank>,
    },
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IndexHead {
    /// Of each part before the index, in the order of [`Part::ALL`].
    pub lengths: Vec<u64>,
    pub by_call: crate::tally::ByCall,
    pub streams: u64,
    pub runs: u64,
}

/// A run, and where it is in the log's file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Placed {
    pub run: Run,
    pub offset: u64,
}
