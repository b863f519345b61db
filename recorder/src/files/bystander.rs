//! Changes to files by processes other than the rank: its children, and a wrapper that waits for it.
//!
//! They have no journal. What they destroy is kept for a rollback, and the job's record says whether
//! a replay may start a child a second time.

use std::ffi::CStr;
use std::os::fd::{AsFd, RawFd};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rustix::fs::OFlags;
use undying_log::Seat;
use undying_undo::{ChildChange, Facts, FileId, is_remote};

use super::change::id_of;
use super::{as_path, borrow, keep, map, offset_of};
use crate::job::{self, Table};
use crate::request::{Change, Open, PathArgument, Request, Target};
use crate::seat::{self, Mode};
use crate::{across, journal, thread};

/// Call before the request is carried out.
pub fn watch_bystander(request: Request) {
    if job::is_solo() || job::tether().board().seat() == Seat::Finished {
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
        Request::Unobservable(what) => {
            keep::spoil(&format!("a rank's child used {what}, so its changes to files are unknown"))
        }
        _ => {}
    }
}

/// For a file that `posix_spawn` is to open. Its child does that before anything can watch it.
pub fn before_spawned_open(name: &CStr, flags: i32) {
    let _inside = thread::enter();
    if matches!(seat::mode(), Mode::Recording | Mode::Bystander) && !journal::is_replaying() {
        // SAFETY: the name is used only during this call.
        let name = unsafe { &*std::ptr::from_ref(name) };
        let path = PathArgument { directory: libc::AT_FDCWD, name, index: 0, follow: true };
        Open { path, flags }.keep();
    }
}

/// Makes what the rank's children wrote survive this host, on the file systems that hosts must share.
pub fn flush_childrens_changes() {
    let shared = [Path::new("."), job::tether().settings().job_dir.as_path()];
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let open = |path| rustix::fs::open(path, flags, rustix::fs::Mode::empty()).ok();
    for folder in shared.into_iter().filter_map(open).filter(|folder| is_remote(folder.as_fd())) {
        let changes = [ChildChange::Overwrite, ChildChange::Cumulative];
        if changes.into_iter().any(keep::has_child_made) && rustix::fs::syncfs(folder).is_err() {
            job::forbid_replay("a write that the file system could not store");
        }
    }
}

fn read_mark(file: FileId) -> u64 {
    job::key_of(("read by a child", file, job::tether().rank))
}

/// A second run writes the same again, unless it reads what the first one wrote.
fn overwriting(file: Option<FileId>) -> ChildChange {
    match file.is_some_and(|file| Table::Written.has_bit(read_mark(file))) {
        true => ChildChange::Cumulative,
        false => ChildChange::Overwrite,
    }
}

fn note(change: ChildChange) {
    across::await_right_to_write();
    if job::tether().board().seat() == Seat::Taken {
        keep::or_step_down(keep::store().note_child_change(job::tether().rank.0, change));
    }
}

fn before_open(open: Open) {
    let file = id_of(Target::Path(open.path));
    if open.keep() {
        note(if open.flags & libc::O_EXCL != 0 {
            ChildChange::Cumulative
        } else {
            overwriting(file)
        });
    } else if let Some(file) = file.filter(|_| open.flags & libc::O_ACCMODE != libc::O_WRONLY) {
        Table::Written.set_bit(read_mark(file));
    }
}

fn before_write(fd: RawFd, offset: Option<u64>, appends: bool) {
    /// The last file that needs nothing more kept, since a program writes one many times over.
    static SETTLED: AtomicU64 = AtomicU64::new(0);
    let is_named_file = |facts: &Facts| facts.is_regular() && facts.links > 0;
    let Some(facts) = Facts::of(borrow(fd)).ok().filter(is_named_file) else { return };
    let flags = rustix::fs::fcntl_getfl(borrow(fd)).unwrap_or(OFlags::empty());
    let appends = appends || offset.is_none() && flags.contains(OFlags::APPEND);
    across::await_right_to_write();
    let key = job::key_of((facts.id, appends, job::tether().host.generation()));
    if SETTLED.load(Relaxed) == key || keep::is_kernels(borrow(fd)) {
        return;
    }
    note(if appends { ChildChange::Cumulative } else { overwriting(Some(facts.id)) });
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
        Change::Truncate(..) => note(overwriting(places.victim)),
        Change::Remove(_) | Change::Rename { .. } => note(ChildChange::Cumulative),
    }
    change.keep(&places);
}
