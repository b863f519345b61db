//! Declaring changes to the launcher, on several hosts.
//!
//! A change is made only once the journal up to its attempt is outside this host. So after the host's
//! loss the files are ahead of the journal by one attempt at most, as they are after a kill. The one
//! exception is a run: writes that extend a file, with nothing between them that could differ in
//! another life. That life makes them again, with the same bytes at the same offsets.

use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{Mode, OFlags};
use undying_protocol::Position;
use undying_protocol::file_book::{Question, Stroke};
use undying_undo::{Facts, FileId, is_remote};

use super::borrow;
use super::table::{Files, Kind, OpenFile};
use crate::{across, cpu, job};

/// Where a write must come, in its file, the journal and the rank's messages, to go on with a run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Run {
    file: FileId,
    offset: u64,
    journal: Position,
    receives: u64,
}

impl Run {
    pub fn at(file: FileId, offset: u64, journal: Position) -> Run {
        Run { file, offset, journal, receives: job::tether().board().receives.load(Relaxed) }
    }
}

/// What the launcher said to a write.
#[derive(Clone, Copy, Default)]
pub struct Leave {
    pub may_run: bool,
    pub has_other_writer: bool,
}

pub fn stroke(file: FileId, stroke: Stroke, at: Position) -> Leave {
    let [may_run, is_shared, _] = across::ask(Question::Declare { file: file.0, stroke, at });
    Leave { may_run: may_run != 0, has_other_writer: is_shared != 0 }
}

/// Declares a change to a name, which may also cut `file`.
pub fn change(cut: Option<(FileId, u64)>, at: Position) {
    match cut {
        _ if !across::may_move() => {}
        Some((file, length)) => drop(stroke(file, Stroke::Truncate { length }, at)),
        None => across::keep_determinants(),
    }
}

/// Declares that the bytes of `fd` from `start` on change in ways that no journal has.
pub fn unlogged(fd: RawFd, start: u64) {
    if let Some(facts) = across::may_move().then(|| Facts::of(borrow(fd)).ok()).flatten() {
        stroke(facts.id, Stroke::Unlogged { start: start.min(facts.length) }, Position::START);
    }
}

impl OpenFile {
    pub(super) fn declare_write(
        &self,
        fd: RawFd,
        (start, end): (u64, u64),
        appends: bool,
        at: Position,
    ) -> Leave {
        let facts = Facts::of(borrow(fd)).ok().filter(|_| matches!(self.kind, Kind::File));
        let Some(facts) = facts else {
            // The replay makes up for what a wrapper's file lacks.
            across::keep_determinants();
            return Leave::default();
        };
        match facts {
            Facts { links: 0, .. } => Leave::default(),
            _ if appends => stroke(facts.id, Stroke::Append { start, end }, at),
            _ if start >= facts.length => stroke(facts.id, Stroke::Extend { start, end }, at),
            _ => stroke(facts.id, Stroke::Overwrite { start, end }, at),
        }
    }
}

impl Files {
    /// Whether a write that comes at `next` goes on with the last run.
    pub(super) fn continues_run(&mut self, next: Run) -> bool {
        let has_called_mpi = cpu::thread_state().has_called_mpi.replace(false);
        self.run.take() == Some(next) && !has_called_mpi
    }

    /// A replay can mend only a file that it finds again, and others may read one that is closed. So
    /// closing writes it out, as NFS does by itself.
    pub fn flush_before_closing(&self, first: RawFd, last: RawFd) {
        for (fd, file) in self.iter().filter(|(fd, _)| (first..=last).contains(fd)) {
            let was_written = matches!(file.kind, Kind::File) && file.kept_below.get().is_some();
            if was_written && Facts::of(borrow(fd)).is_ok_and(|facts| facts.links > 0) {
                flush(borrow(fd));
            }
        }
    }
}

/// Makes what was written to `file` survive this host, if the file does.
pub fn flush(file: BorrowedFd<'_>) {
    if is_remote(file) && rustix::fs::fdatasync(file).is_err() {
        job::forbid_replay("a write that the file system could not store");
    }
}

/// Call before `path` gets another name.
pub fn flush_path(path: &Path, open: &Files) {
    let Some(facts) = Facts::at(path).ok().flatten().filter(Facts::is_regular) else { return };
    // Closing a second descriptor would drop the process's locks on the file.
    match open.iter().find(|(_, file)| file.id == facts.id) {
        Some((fd, _)) => flush(borrow(fd)),
        None => drop(
            rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())
                .inspect(|file| flush(file.as_fd())),
        ),
    }
}
