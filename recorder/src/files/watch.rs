//! Calls that are not journalled: those of other threads, and those on descriptors that they opened.
//!
//! Such a call is made as it is. If a replay could not repeat it, the rank is marked so that its next
//! failure restarts the whole job, and what the call changes is kept for that.

use std::os::fd::RawFd;

use rustix::fs::{FileType, OFlags};
use undying_os::descriptor::{HIGH_DESCRIPTORS, first_high};
use undying_undo::Facts;

use super::mark::Mark;
use super::{borrow, declare, flags_of, keep, map, unseen};
use crate::cpu::Call;
use crate::request::{Request, Target};
use crate::{across, children, job};

const CHANGE: &str = "a change to a file by a thread other than the main one";

/// Returns the call's result if it has been dealt with.
pub fn watch(call: &mut Call, request: Request) -> Option<i64> {
    match request {
        Request::Read(transfer) => before_read(transfer.fd),
        Request::Write(transfer) => {
            before_write(transfer.fd, if transfer.append { u64::MAX } else { 0 })
        }
        Request::Resize { fd, from } => before_write(fd, from),
        Request::Copy(copy) => {
            before_read(copy.from);
            before_write(copy.to, 0);
        }
        Request::Map { fd, shared: true } if map::is_writable(fd) => {
            children::note_shared_memory();
            before_write(fd, 0);
        }
        Request::Map { fd, .. } => before_read(fd),
        Request::Open(open) if open.keep() => job::forbid_replay(CHANGE),
        Request::Change(change) => {
            let is_private =
                matches!(change.subject().1, Target::Descriptor(fd) if shared_file(fd).is_none());
            if let Some(places) = change.locate().filter(|_| !is_private) {
                change.keep(&places);
                job::forbid_replay(CHANGE);
            }
        }
        Request::Duplicate(fd) => {
            let copy = call.execute();
            if copy >= 0 && copy != fd.into() {
                Mark::Untracked.put_on(copy as RawFd);
            }
            return Some(copy);
        }
        Request::Exec(exec) => unseen::before_exec(exec),
        Request::Close { first, last } => return close(call, first, last),
        _ => {}
    }
    None
}

/// The regular file behind `fd`, unless it is the kernel's, or nameless and not one that replay rebuilds.
fn shared_file(fd: RawFd) -> Option<Facts> {
    match Mark::of(fd) {
        Mark::Free => None,
        Mark::NamedPipe => {
            job::forbid_replay("its use of a named pipe");
            None
        }
        Mark::MainOnly => {
            job::forbid_replay(
                "the use of a pipe to another process by a thread other than the main one",
            );
            None
        }
        Mark::Shadow => job::diverge(
            "a thread's use of a file",
            "an open file",
            "nothing to open again, since it was moved or removed",
        ),
        mark => Facts::of(borrow(fd)).ok().filter(|facts| {
            facts.is_regular()
                && (facts.links > 0 || mark == Mark::Regular)
                && !keep::is_kernels(borrow(fd))
        }),
    }
}

fn before_read(fd: RawFd) {
    if shared_file(fd).is_some_and(|facts| !keep::is_pristine(&facts)) {
        job::forbid_replay(
            "the reading of a file that the job has changed by a thread other than the main one",
        );
    }
}

fn before_write(fd: RawFd, from: u64) {
    if shared_file(fd).is_some() {
        job::forbid_replay(CHANGE);
        let appends = flags_of(fd).contains(OFlags::APPEND);
        let from = if appends && from == 0 { u64::MAX } else { from };
        declare::unlogged(fd, from);
        keep::before_bytes(borrow(fd), from);
        across::await_right_to_write();
    }
}

/// A program that closes every descriptor does not get to close those that tie it to the job.
fn close(call: &Call, first: RawFd, last: RawFd) -> Option<i64> {
    const LOWEST_LIMIT: RawFd = 32;
    let high = if last < LOWEST_LIMIT { RawFd::MAX - HIGH_DESCRIPTORS } else { first_high() };
    let is_ours = |&fd: &RawFd| {
        Mark::of(fd) == Mark::Untracked
            && Facts::of(borrow(fd))
                .is_ok_and(|facts| matches!(facts.kind, FileType::Fifo | FileType::Socket))
    };
    let ours: Vec<RawFd> =
        (first.max(high)..=last.min(high + HIGH_DESCRIPTORS - 1)).filter(is_ours).collect();
    Mark::clear_range(first, last);
    if ours.is_empty() {
        return None;
    }
    if first == last {
        return Some(-i64::from(libc::EBADF));
    }
    let starts = std::iter::once(first).chain(ours.iter().map(|fd| fd + 1));
    let ends = ours.iter().map(|fd| fd - 1).chain([last]);
    let results = starts.zip(ends).filter(|(start, end)| start <= end).map(|(start, end)| {
        let mut part = *call;
        part.arguments[..2].copy_from_slice(&[start as usize, end as usize]);
        part.execute()
    });
    Some(results.min().unwrap_or(0))
}
