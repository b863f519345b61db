//! What a system call asks for, in terms that do not depend on the processor.

use std::ffi::CStr;
use std::os::fd::RawFd;

use crate::journal::Event;
use crate::memory::{Buffers, Span, Strings};

#[derive(Clone, Copy)]
pub enum Request {
    /// Its outcome is the same in every run, or is outside what replay covers.
    Plain,
    /// Cannot be observed, and programs have a fallback for when it fails with this error.
    Refused(i32),
    /// From here on files may change unseen.
    Unobservable(&'static str),
    /// The program wants system-call dispatch for itself.
    Dispatch,
    SignalMask,
    SignalAction,
    /// Makes something that a fork would lose, as this says.
    Unforkable(&'static CStr),

    ProcessId,
    ThreadId,
    ParentId,
    Clock(ClockRead),
    Query(Query),
    /// Asks which descriptors are ready.
    Poll(Watched, Query),

    Open(Open),
    Read(Transfer),
    Write(Transfer),
    Copy(Copy),
    Change(Change),
    /// Changes a file's length, and none of its bytes before `from`.
    Resize {
        fd: RawFd,
        from: u64,
    },
    ChangeDirectory(Target),
    Map {
        fd: RawFd,
        shared: bool,
    },
    SharedMemory,
    Lock(Lock),

    Close {
        first: RawFd,
        last: RawFd,
    },
    Duplicate(RawFd),
    SetFlags {
        fd: RawFd,
        flags: i32,
    },
    Pipe {
        ends: Span,
        duplex: bool,
    },

    Thread,
    Spawn(Spawn),
    Exec(Exec),
    Wait(Wait),
    Signal {
        pid: i32,
        signal: i32,
    },
}

#[derive(Clone, Copy)]
pub enum Target {
    Descriptor(RawFd),
    Path(PathArgument),
}

#[derive(Clone, Copy)]
pub struct PathArgument {
    pub directory: RawFd,
    /// Valid until the call returns.
    pub name: &'static CStr,
    /// Which of the call's arguments points to `name`.
    pub index: usize,
    /// Whether a symbolic link as the last name is followed.
    pub follow: bool,
}

#[derive(Clone, Copy)]
pub struct ClockRead {
    pub clock: libc::clockid_t,
    pub unit: ClockUnit,
    pub into: Span,
}

#[derive(Clone, Copy)]
pub enum ClockUnit {
    Nanoseconds,
    Microseconds,
    Seconds,
}

/// A call that replay answers from the journal without making it.
#[derive(Clone, Copy)]
pub struct Query {
    pub event: Event,
    pub target: Option<Target>,
    pub outputs: Outputs,
}

#[derive(Clone, Copy)]
pub enum Outputs {
    Whole([Span; 4]),
    /// The result says how much was filled.
    Counted(Span),
}

#[derive(Clone, Copy)]
pub enum Watched {
    One(RawFd),
    /// An array of `pollfd`.
    List(Span),
    /// Three `fd_set`s.
    Sets([Span; 3]),
}

#[derive(Clone, Copy)]
pub struct Open {
    pub path: PathArgument,
    pub flags: i32,
}

#[derive(Clone, Copy)]
pub struct Transfer {
    pub fd: RawFd,
    pub buffers: Buffers,
    /// `None` uses and moves the descriptor's offset.
    pub offset: Option<u64>,
    pub append: bool,
}

#[derive(Clone, Copy)]
pub struct Copy {
    pub from: RawFd,
    /// An offset to use and move in place of the descriptor's, unless empty.
    pub from_offset: Span,
    pub to: RawFd,
    pub to_offset: Span,
    pub length: usize,
}

#[derive(Clone, Copy)]
pub enum Change {
    /// Fails if the path exists.
    Create(Target),
    Link {
        from: Target,
        to: Target,
    },
    Remove(Target),
    Rename {
        from: Target,
        to: Target,
    },
    Truncate(Target, u64),
    Attributes(Target),
}

#[derive(Clone, Copy)]
pub enum Lock {
    Whole { fd: RawFd, operation: i32 },
    Range { fd: RawFd, command: i32, range: libc::flock },
}

#[derive(Clone, Copy)]
pub struct Exec {
    pub program: Target,
    pub arguments: Strings,
    pub environment: Strings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Birth {
    /// The child goes on with a copy of the parent's memory and stack.
    Fork,
    /// It borrows the parent's memory, while the parent waits.
    OnParentsStack,
    OnOwnStack,
    Other,
}

#[derive(Clone, Copy)]
pub struct Spawn {
    pub birth: Birth,
    /// The parent gets nothing from the call but a pid.
    pub skippable: bool,
}

#[derive(Clone, Copy)]
pub struct Wait {
    /// Holds a status word, or a `siginfo_t` if `detailed`.
    pub status: Span,
    pub status_index: usize,
    pub detailed: bool,
    pub usage: Span,
    pub leaves_child: bool,
}

impl Request {
    /// The path of the existing file that the call is about.
    pub fn path(&self) -> Option<PathArgument> {
        match *self {
            Request::Open(Open { path, .. })
            | Request::Change(Change::Link { from: Target::Path(path), .. })
            | Request::Query(Query { target: Some(Target::Path(path)), .. }) => Some(path),
            _ => None,
        }
    }
}
