//! The kinds of event, and how a divergence describes them.

macro_rules! events {
    ($($event:ident $name:literal,)*) => {
        /// The order is part of the format.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum Event { Part = 1, $($event,)* }

        fn name_of(kind: u8) -> &'static str {
            [$((Event::$event, $name),)*].iter().find(|(event, _)| *event as u8 == kind).map_or("an unknown event", |found| found.1)
        }
    };
}

events! {
    Start "the start of the program",
    Clock "a read of the clock",
    Attempt "an attempt to change",
    Abandoned "an attempt that came to nothing",
    Outcome "the result of a change",
    Prologue "the end of the prologue",
    Random "getrandom",
    Uname "uname",
    Sysinfo "sysinfo",
    Times "times",
    Usage "getrusage",
    Getcwd "getcwd",
    Affinity "sched_getaffinity",
    Stat "stat",
    Statfs "statfs",
    Access "access",
    Readlink "readlink",
    Attribute "getxattr",
    List "readdir",
    Seek "lseek",
    Sync "fsync",
    Poll "poll",
    Open "open",
    Read "read",
    Write "write",
    Resize "truncate",
    Create "create",
    Remove "remove",
    Rename "rename",
    SetAttribute "a change to the attributes",
    ChangeDirectory "chdir",
    Map "mmap",
    Lock "a file lock",
    Spawn "the start of a child process",
    Wait "wait",
    Signal "kill",
}

/// What the program asks for. A replay must ask for the same.
#[derive(Clone, Copy)]
pub struct Ask<'a> {
    pub event: Event,
    /// The path concerned, if any.
    pub subject: &'a [u8],
    /// A length, flags or the like.
    pub detail: u32,
}

impl<'a> Ask<'a> {
    pub fn new(event: Event, subject: &'a [u8]) -> Ask<'a> {
        Ask { event, subject, detail: 0 }
    }

    pub fn with(self, detail: u32) -> Ask<'a> {
        Ask { detail, ..self }
    }

    pub fn describe(&self) -> String {
        describe(self.event as u8, self.subject, self.detail)
    }

    pub fn attempt(self) -> Ask<'a> {
        Ask { event: Event::Attempt, detail: self.detail << 8 | self.event as u32, ..self }
    }
}

pub(super) fn describe(kind: u8, subject: &[u8], detail: u32) -> String {
    if kind == Event::Attempt as u8 {
        return describe(detail as u8, subject, detail >> 8);
    }
    let subject = if subject.is_empty() {
        String::new()
    } else {
        format!(" of {}", String::from_utf8_lossy(subject))
    };
    let detail = if detail == 0 { String::new() } else { format!(" ({detail})") };
    format!("{}{subject}{detail}", name_of(kind))
}

/// Whether an event of this kind may have changed something outside the process.
pub(super) fn has_effect(kind: u8, detail: u32) -> bool {
    let changes = [Event::Attempt, Event::Outcome, Event::Resize, Event::Wait, Event::Signal];
    changes.iter().any(|&event| event as u8 == kind)
        || kind == Event::Open as u8 && detail as i32 & libc::O_TRUNC != 0
}

/// Whether an event of this kind uses or moves a file's offset, or changes its bytes.
pub(super) fn concerns_contents(kind: u8, detail: u32) -> bool {
    let kind = if kind == Event::Attempt as u8 { detail as u8 } else { kind };
    [Event::Read, Event::Write, Event::Seek, Event::Resize, Event::Sync]
        .iter()
        .any(|&event| event as u8 == kind)
}
