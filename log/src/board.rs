//! The shared words through which the processes of a rank see one another's state.
//!
//! All zeros is every structure's first state. A word has one writer at a time; the agent takes
//! over a rank's words only between the rank's death and its next start.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64};

use undying_protocol::Incarnation;
use undying_protocol::control::Marks;

use crate::layout::BOARD_BYTES;
use crate::{Bell, Gates, Whereabouts};

/// # Safety
/// The type holds only atomics, and all zeros is a valid value of it.
pub unsafe trait Shared: Sync {}
// SAFETY: each of these is as the trait asks.
unsafe impl Shared for AtomicU64 {}
// SAFETY: as above.
unsafe impl Shared for Orders {}
// SAFETY: as above.
unsafe impl Shared for Signals {}
// SAFETY: as above.
unsafe impl Shared for Gates {}
// SAFETY: as above.
unsafe impl Shared for Board {}
// SAFETY: as above.
unsafe impl Shared for DaemonBoard {}
// SAFETY: as above.
unsafe impl Shared for crate::Loan {}

const _: () = assert!(size_of::<Board>() <= BOARD_BYTES && size_of::<DaemonBoard>() <= BOARD_BYTES);

/// The agent's descriptors that its processes reopen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Descriptors {
    pub agent: i32,
    pub reports: RawFd,
    pub lifeline: RawFd,
    pub spill: RawFd,
}

/// An incarnation and a process, in one word so that they change together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub incarnation: Incarnation,
    pub pid: i32,
}

impl Start {
    fn pack(self) -> u64 {
        u64::from(self.incarnation.0) << 32 | self.pid as u64
    }

    fn unpack(word: u64) -> Start {
        Start { incarnation: Incarnation((word >> 32) as u32), pid: word as i32 }
    }
}

/// What the agent says to a rank's processes. It rings [`Signals::orders`] after each change.
#[repr(C, align(128))]
pub struct Orders {
    start: AtomicU64,
    /// The count of sends at which the rank reports `Tripped`, or 0.
    pub trip_at: AtomicU64,
    /// How many of the rank's questions have been answered, and the marks that came with the last.
    pub answers: AtomicU64,
    marks: [AtomicU64; 3],
    /// The snapshot that the agent knows of. Any other was never reported, or has been replaced.
    pub snapshot: AtomicI32,
    /// The serial number of the rank's newest checkpoint, which is the one to go on from.
    pub checkpoint: AtomicU64,
    /// The rank is to be imaged in its next MPI call, and which of its forks may write the image.
    pub image_wanted: AtomicBool,
    pub image_writer: AtomicI32,
    /// The job has got `SIGTERM`. The rank ignores its own, and stands still after its next image.
    pub stopping: AtomicBool,
    /// Set when every rank is through: the stub may now end as the rank did, with `exit_code`.
    pub released: AtomicBool,
    pub exit_code: AtomicI32,
    /// The number of the daemon's current life, and the port that it listens on, or 0.
    pub daemon_incarnation: AtomicU32,
    pub daemon_port: AtomicU32,
    /// The agent's descriptors of the rank's standard streams (-1: none) and of the daemon's pipe.
    pub standard_streams: [AtomicI32; 3],
    pub daemon_pipe: AtomicI32,
    pub whereabouts: Whereabouts,
}

impl Orders {
    /// The incarnation that is to run, and who starts it: a stub, a snapshot, or (pid 0) the daemon.
    pub fn start(&self) -> Start {
        Start::unpack(self.start.load(Acquire))
    }

    pub fn set_start(&self, start: Start) {
        self.start.store(start.pack(), Release);
    }

    pub fn marks(&self) -> Marks {
        let [stdin, stdout, stderr] = self.marks.each_ref().map(|mark| mark.load(Relaxed));
        Marks { stdin, stdout, stderr }
    }

    pub fn answer(&self, marks: Marks) {
        for (word, mark) in self.marks.iter().zip([marks.stdin, marks.stdout, marks.stderr]) {
            word.store(mark, Relaxed);
        }
        self.answers.fetch_add(1, Release);
    }
}

/// The only words that any process may write. Each is a hint that is safe to give twice.
#[repr(C, align(128))]
pub struct Signals {
    /// Rung when a flit for the rank is published.
    pub messages: Bell,
    pub orders: Bell,
    /// Armed by the daemon, which sleeps on its pipe instead. See [`crate::Host::wake_daemon`].
    pub daemon: Bell,
    pub snapshot_wanted: AtomicBool,
    /// One bit for each volume that is out of memory.
    pub spill_wanted: AtomicU32,
    /// An injected fault: the daemon is to close its connections.
    pub cut_wanted: AtomicBool,
    /// A neighbour has left the host: the rank is to read its messages from the inbox.
    pub reroute_wanted: AtomicBool,
    /// Where cores are short: the one that the rank last gave up.
    pub core: AtomicI32,
}

/// Whether some process is the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    /// No process of this incarnation has reached `MPI_Init`.
    Open,
    Taken,
    /// The rank has ended for good.
    Finished,
}

/// What a rank publishes about itself.
#[repr(C, align(128))]
pub struct Board {
    /// The most program-ordered messages that any incarnation has sent. It may lag by one.
    pub sends: AtomicU64,
    /// The most messages that any incarnation is known to have received.
    pub receives: AtomicU64,
    started: AtomicU64,
    seat: AtomicU32,
    /// Names the command whose record is in the journal; 0 if none is.
    pub journal_key: AtomicU64,
    /// Some incarnation has reached `MPI_Init`, so the journal is the rank's for good.
    pub claimed: AtomicBool,
    /// Set by the agent for a recovery, and cleared by the rank when it has caught up.
    pub recovering: AtomicBool,
    /// The rank did something, since its last snapshot, that a replay cannot repeat.
    pub unreplayable: AtomicBool,
    /// The rank has ended its prologue, and published where: that part of the log stays for good.
    pub prologue_ended: AtomicBool,
    /// Set by the agent: this incarnation replays its prologue, then jumps to [`Orders::checkpoint`].
    pub jumping: AtomicBool,
    /// Set by the agent instead, if that checkpoint is an image: this incarnation loads it.
    pub thawing: AtomicBool,
    /// The log was loaded from a line, which has the rank's determinants but not all its messages.
    pub from_line: AtomicBool,
    /// The rank came here from another host, with determinants that reach past the line's cut.
    /// It stays set, since any later replay may still have files to mend.
    pub moved: AtomicBool,
    /// Set by the agent: the wrapper runs again only to give the rank's snapshot a new stub.
    pub stub_wanted: AtomicBool,
    /// The process that stands in for the rank under a wrapper, or 0.
    pub stub: AtomicI32,
    /// The rank is sending itself a signal: if it dies now, nobody killed it.
    pub self_inflicted: AtomicBool,
    /// How many snapshots the rank has taken, or has been asked for and declined.
    pub snapshot_rounds: AtomicU64,
    /// How long the daemon waits before it asks for the next snapshot, in ms.
    pub snapshot_interval: AtomicU64,
}

impl Board {
    /// The process that began the latest incarnation: the rank, or until it has a stub, its wrapper.
    pub fn started(&self) -> Start {
        Start::unpack(self.started.load(SeqCst))
    }

    /// Makes a process the start of an incarnation. False if it is too late: the process must exit.
    pub fn begin(&self, start: Start) -> bool {
        let later =
            |old| (Start::unpack(old).incarnation < start.incarnation).then_some(start.pack());
        self.started.fetch_update(SeqCst, SeqCst, later).is_ok()
    }

    /// Names the fork that goes on as the current incarnation, when a stub stays behind.
    pub fn replace_start(&self, pid: i32) {
        self.started.store(Start { pid, ..self.started() }.pack(), SeqCst);
    }

    pub fn seat(&self) -> Seat {
        match self.seat.load(SeqCst) {
            0 => Seat::Open,
            1 => Seat::Taken,
            _ => Seat::Finished,
        }
    }

    pub fn set_seat(&self, seat: Seat) {
        self.seat.store(seat as u32, SeqCst);
    }

    /// True for the one process that gets the seat.
    pub fn take_seat(&self) -> bool {
        self.seat.compare_exchange(Seat::Open as u32, Seat::Taken as u32, SeqCst, SeqCst).is_ok()
    }
}

/// What a daemon publishes about itself.
#[repr(C, align(128))]
pub struct DaemonBoard {
    /// One more than the highest slot of the spill file that has been used.
    pub spill_slots: AtomicU64,
    pub desk: crate::Desk,
}
