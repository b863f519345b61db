//! What the launcher and its agents tell one another. Each direction is reliable and in order.

use std::ffi::OsString;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use undying_checkpoint::cadence::Pressure;
use undying_log::archive::Run;
use undying_protocol::control::{Blow, Launch, Marks, Settings};
use undying_protocol::custody::Piece;
use undying_protocol::endpoint::Place;
use undying_protocol::file_book::Question;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Incarnation, Position, Rank};
use undying_record::{Berth, Sighting, Testimony};
use undying_tether::registry::Listing;

use crate::Fault;
use crate::rollback::LocalRollback;

/// All that an agent needs before it has any rank.
#[derive(Clone, Serialize, Deserialize)]
pub struct Briefing {
    pub listing: Listing,
    /// The agent fills in what depends on its host, unless the user has chosen below.
    pub settings: Settings,
    pub scratch: Option<PathBuf>,
    pub log_memory: Option<u64>,
    pub log_disk: Option<u64>,
    /// The most that any host starts with.
    pub ranks_per_host: u32,
    pub launch: Launch,
    pub hang_timeout: Option<Duration>,
    /// The mean time between random kills, and their seed.
    pub rain: Option<(Duration, u64)>,
    /// `undying resume` began this job from a line.
    pub resumed: bool,
}

/// From the launcher. Those marked *asked* get a [`Reply`].
#[derive(Clone, Serialize, Deserialize)]
pub enum Down {
    /// *Asked*, unless it is afresh.
    Arrive(Box<Arrival>),
    /// Where some daemons of another host listen.
    Daemons {
        addresses: Vec<IpAddr>,
        daemons: Vec<Listener>,
    },
    /// Ranks have come or gone. This many now run on the host's processors as another host's.
    Strangers(u64),
    /// Standard input from `offset` on. None is its end.
    Input {
        offset: u64,
        bytes: Vec<u8>,
    },
    /// The oldest [`Up::Determinants`] that was not acknowledged is stored.
    Kept,
    Answer {
        rank: Rank,
        incarnation: Incarnation,
        marks: Marks,
    },
    /// No line will name an earlier checkpoint of the rank than this.
    Noted {
        rank: Rank,
        serial: u64,
    },
    WantImages(Vec<Rank>),
    /// A rank cannot be imaged, so the others' images are of no use.
    DropImages,
    Cut(Box<Cut>),
    /// Every host has cut.
    Uncut,
    /// The line that was cut last is committed or abandoned.
    LineEnded,
    /// What each rank's log must keep, in case a peer goes back to the committed line.
    Hold(Vec<(Rank, RecoveryPoint)>),
    /// The job will not go back to this generation.
    Forget(u64),
    /// *Asked.* Are these parts of the log still here?
    Check(Vec<Channel>),
    /// *Asked.* Stop these ranks for good, but keep their logs.
    Vacate(Vec<Rank>),
    /// *Asked.* These ranks have left their hosts. Store what they sent here in `salvage`.
    Fence {
        ranks: Vec<Rank>,
        channels: Vec<Channel>,
        salvage: PathBuf,
    },
    /// *Asked.*
    RollBack(LocalRollback),
    /// Every rank is through, so wrappers may go on.
    Release,
    /// The job has got `SIGTERM`, and a last line is being made.
    Terminating,
    /// Send this signal to every rank.
    Signal(i32),
    /// The job has failed: stop the programs, and recover nothing.
    Halt,
    /// *Asked.* Stop every process.
    Stop,
    /// *Asked.* Say how the ranks are, on the host of this name.
    Survey(String),
    /// *Asked.*
    Strike(Blow, Rank),
    /// *Asked*, once every process is stopped.
    CloseRecord,
    /// Exit now, whatever is running.
    End,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Listener {
    pub rank: Rank,
    pub incarnation: u32,
    pub port: u16,
}

/// Ranks that are to start on a host.
#[derive(Clone, Serialize, Deserialize)]
pub struct Arrival {
    pub cause: Cause,
    pub ranks: Vec<Newcomer>,
    /// The files of the line that they start from, if they do not start from `main`.
    pub line: Option<LineFiles>,
    pub faults: Vec<Fault>,
    /// How long the job has been running.
    pub elapsed: Duration,
    /// No checkpoint has a higher serial number.
    pub last_serial: u64,
    pub berth: Option<Berth>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LineFiles {
    pub generation: u64,
    pub prologue: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum Cause {
    /// The whole job starts, with empty logs and these generations kept.
    Afresh { generations: Vec<u64> },
    /// They ran elsewhere. `kept` has their determinants, and `salvage` what others got from them.
    Moved { kept: PathBuf, salvage: Vec<PathBuf> },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Newcomer {
    pub rank: Rank,
    pub joined: Option<Joined>,
    pub saved: Option<Saved>,
    pub hold: RecoveryPoint,
}

/// A rank's checkpoint in a line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Saved {
    pub serial: u64,
    pub marks: Marks,
    pub prologue_ends: Vec<(StreamId, Position)>,
}

/// The two streams between a rank that stays and one that goes back to the committed line.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Channel {
    pub staying: Rank,
    pub moving: Rank,
    /// From where the moving rank will need to be sent its messages again.
    pub resend_from: Position,
    /// From where it will compare its own with what it had sent.
    pub salvage_from: Position,
}

/// A host's share of a line.
#[derive(Clone, Serialize, Deserialize)]
pub struct Cut {
    pub generation: u64,
    pub with_prologue: bool,
    pub part: PathBuf,
    pub checkpoints: Vec<(Rank, u64)>,
    /// The messages between the checkpoints, and where each run of them ends.
    pub in_transit: Vec<(Run, Position)>,
}

/// From an agent.
#[derive(Serialize, Deserialize)]
pub enum Up {
    /// The first message from another host.
    Ready {
        /// Best first.
        addresses: Vec<IpAddr>,
        /// The same for hosts that run on the same processors.
        machine: String,
    },
    Daemons(Vec<Listener>),
    Say(String),
    /// To be said once per job.
    Notice(String),
    Testimony(Testimony),
    Stream(Rank, StreamStep),
    WantInput {
        offset: u64,
    },
    /// One parcel.
    Determinants(Vec<Piece>),
    /// To be answered once all that came before it is dealt with.
    Ask {
        rank: Rank,
        incarnation: Option<Incarnation>,
        about_files: Option<Question>,
    },
    Standing(Rank, Standing),
    /// The rank did something that no replay from an earlier checkpoint can repeat.
    Unreplayable(Rank),
    /// The rank's newest checkpoint, taken at its last [`StreamStep::Remember`].
    Checkpointed {
        rank: Rank,
        serial: u64,
        place: Place,
        image: Option<ImageCost>,
    },
    /// That checkpoint cannot be part of a line.
    Withdrawn(Rank),
    ImageDeclined(Rank),
    LogHeld(Pressure),
    HasCut,
    Part(Result<Part, String>),
    Landed(Fault),
    /// A program or its wrapper has exited with a code other than 0, after the job had succeeded.
    FailedLate {
        rank: Rank,
        code: u8,
        reason: String,
    },
    /// The job must end. The wrapper of the `awaited` rank gets to see that first.
    Failed {
        culprit: Option<Rank>,
        awaited: Option<Rank>,
        code: u8,
        reason: String,
    },
    /// The whole job must go back. If a prologue has diverged, no other line would mend that.
    MustRestart {
        reason: String,
        in_prologue: bool,
    },
    /// The agent has got `SIGTERM`.
    Terminated,
    Reply(Reply),
}

#[derive(Serialize, Deserialize)]
pub enum StreamStep {
    /// What the rank wrote to its standard output and error.
    Wrote(#[serde(with = "serde_bytes")] Vec<u8>, #[serde(with = "serde_bytes")] Vec<u8>),
    Seek(Marks),
    /// A checkpoint is being taken here.
    Remember(Marks),
    /// It goes on from its newest checkpoint.
    Jump,
    /// It starts again, and need not write the same.
    Rerun,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Running,
    /// The program has ended with this code. Its wrapper waits for the other ranks.
    Through(u8),
    Done,
}

/// A rank's first arrival at `MPI_Init`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Joined {
    pub marks: Marks,
    pub journal_key: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Imaging {
    #[default]
    Idle,
    Asked,
    Writing,
}

/// What the launcher knows of a rank. It is sent whenever it changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    pub phase: Phase,
    pub joined: Option<Joined>,
    /// It has changed files before `MPI_Init`, where its journal does not leave the host.
    pub acted_early: bool,
    pub finalized: bool,
    pub is_wrapped: bool,
    pub imaging: Imaging,
    /// How many requests for an image `imaging` takes into account.
    pub image_requests: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct ImageCost {
    pub time: Duration,
    pub bytes: u64,
}

/// What a host adds to a line, besides its file.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub prologue_ends: Vec<(Rank, Vec<(StreamId, Position)>)>,
    pub programs: Vec<(OsString, u32)>,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Done,
    Refused(String),
    Seen(Vec<Sighting>),
    /// The process that was hit.
    Struck(Option<i32>),
    Stopped(Stopped),
    RecordClosed,
}

/// How things stood on a host when its processes were stopped.
#[derive(Serialize, Deserialize)]
pub struct Stopped {
    /// Some rank had not caught up with the line that the job began at.
    pub was_catching_up: bool,
    pub sends: Vec<(Rank, u64)>,
    pub had_snapshots: bool,
    /// The faults that have hit something.
    pub landed: u64,
}
