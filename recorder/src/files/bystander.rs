//! Changes to files by processes other than the rank: its children, and a wrapper that waits for it.
//!
//! They have no journal. What they destroy is kept for a rollback, and the job's record says whether
//! a replay may start a child a second time.

use std::os::fd::{AsFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::OFlags;
use undying_os::process::real_pid;
use undying_undo::{Facts, FileId, Note, is_remote};

use super::change::id_of;
use super::notes::{self, note_change};
use super::{as_path, borrow, flags_of, keep, map, named_file, offset_of, unseen};
use crate::job::{self, Table};
use crate::request::{Change, Open, Request, Target};
use crate::{across, seat};

/// Call before the request is carried out.
pub fn watch_bystander(request: Request) {
    if !seat::has_job_to_protect() {
        return;
    }
    match request {
        Request::Open(open) => before_open(open),
        Request::Write(write) => before_write(write.fd, write.offset, write.append),
        Request::Resize { fd, from } => before_write(fd, Some(from), false),
        Request::Copy(copy) => before_write(copy.to, Some(0), false),
        Request::Map { fd, shared: true } if map::is_writable(fd) => {
            before_write(fd, Some(0), false)
        }
        Request::Change(change) => before_change(change),
        Request::Exec(exec) => unseen::before_exec(exec),
        Request::Unobservable(what) => {
            note_change(Note::Cumulative);
            keep::spoil(&format!("a rank's child used {what}, so its changes to files are unknown"))
        }
        _ => {}
    }
}

/// The same before `MPI_Init`, for a process that records because it may be the rank, and may as well
/// be its child.
pub fn watch_candidate(request: Request) {
    let may_be_child = || !seat::is_settled() && job::tether().board().started().pid != real_pid();
    match request {
        // If it is the rank, marks for all the files of its start would crowd the table.
        Request::Open(open) if open.flags & (libc::O_CREAT | libc::O_TRUNC) == 0 => {}
        Request::Exec(_) => {}
        _ if may_be_child() => watch_bystander(request),
        _ => {}
    }
}

/// Makes what the rank's children wrote survive this host, on the file systems that hosts must share.
pub fn flush_childrens_changes() {
    let shared = [Path::new("."), job::tether().settings().job_dir.as_path()];
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = |path| rustix::fs::open(path, flags, rustix::fs::Mode::empty()).ok();
    for folder in shared.into_iter().filter_map(open).filter(|folder| is_remote(folder.as_fd())) {
        let has_changed = notes::forbid_second_run(false, true);
        if has_changed && rustix::fs::syncfs(folder).is_err() {
            job::forbid_replay("a write that the file system could not store");
        }
    }
}

fn read_mark(file: FileId) -> u64 {
    job::key_of(("read by a child", file, job::tether().rank))
}

/// A second run writes the same again, unless it reads what the first one wrote. Before `MPI_Init`
/// not every read leaves a mark.
fn overwriting(file: Option<FileId>, may_have_read_early: bool) -> Note {
    let has_mark = file.is_some_and(|file| Table::Written.has_bit(read_mark(file)));
    if has_mark || may_have_read_early && seat::is_open() {
        Note::Cumulative
    } else {
        Note::Overwrite
    }
}

fn before_open(open: Open) {
    let file = id_of(Target::Path(open.path));
    if open.keep() {
        note_change(if open.flags & libc::O_EXCL != 0 {
            Note::Cumulative
        } else {
            overwriting(file, file.is_some())
        });
    } else if let Some(file) = file.filter(|_| open.flags & libc::O_ACCMODE != libc::O_WRONLY) {
        Table::Written.set_bit(read_mark(file));
    }
}

fn before_write(fd: RawFd, offset: Option<u64>, appends: bool) {
    /// The last file that needs nothing more kept, since a program writes one many times over.
    static SETTLED: AtomicU64 = AtomicU64::new(0);
    let Some(facts) = named_file(fd) else { return };
    let flags = flags_of(fd);
    let appends = appends || offset.is_none() && flags.contains(OFlags::APPEND);
    across::await_right_to_write();
    // A fork inherits the word, and a change before `MPI_Init` has another note.
    let writer = (real_pid(), seat::is_open());
    let key = job::key_of((facts.id, appends, job::tether().host.generation(), writer));
    if SETTLED.load(Relaxed) == key || keep::is_kernels(borrow(fd)) {
        return;
    }
    note_change(if appends {
        Note::Cumulative
    } else {
        overwriting(Some(facts.id), flags.contains(OFlags::RDWR))
    });
    let from = if appends { u64::MAX } else { offset.or_else(|| offset_of(fd)).unwrap_or(0) };
    if keep::before_bytes(borrow(fd), from) == 0 || appends {
        SETTLED.store(key, Relaxed);
    }
}

fn before_change(change: Change) {
    let Some(places) = change.locate() else { return };
    // `locate` names a descriptor's file even when that has lost its name.
    let exists = || Facts::at(as_path(&places.from)).is_ok_and(|facts| facts.is_some());
    match change {
        // Making the same directory or link again, or setting the same mode, changes nothing.
        Change::Create(_) | Change::Link { .. } => across::await_right_to_write(),
        _ if !exists() => return,
        Change::Attributes(_) => across::await_right_to_write(),
        Change::Truncate(..) => note_change(overwriting(places.victim, true)),
        Change::Remove(_) | Change::Rename { .. } => note_change(Note::Cumulative),
    }
    change.keep(&places);
}
