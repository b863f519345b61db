//! A wrapper that runs again, in the middle of the job.
//!
//! What its earlier commands append is in the files already. On the way to an image it may also begin
//! by clearing away the results of an earlier job, and now those are the rank's own, which the rank
//! will not write again.

use std::os::fd::RawFd;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use rustix::fs::OFlags;
use undying_undo::{Facts, FileId, Note};

use super::change::id_of;
use super::{flags_of, keep, named_file, notes, paths};
use crate::cpu::Call;
use crate::job::{self, Table};
use crate::request::{Change, Request, Target};
use crate::seat;

/// Call when the rank first writes a file. The note outlasts the host's table.
pub fn note_result(id: FileId) {
    let tether = job::tether();
    let has_wrapper = tether.board().stub.load(SeqCst) != 0 || Table::Execs.own().load(SeqCst) != 0;
    if tether.settings().images && has_wrapper {
        keep::or_step_down(keep::store().note_result(id));
    }
}

fn is_on_the_way_to_image() -> bool {
    !seat::holds_journal() && job::tether().board().thawing.load(SeqCst)
}

pub fn is_result(id: FileId) -> bool {
    is_on_the_way_to_image() && keep::store().is_result(id)
}

/// The result of a call that would remove or empty one of the rank's files, and does neither.
fn spare_results(call: &Call, request: Request) -> Option<i64> {
    let is_spared = |target| {
        let facts = || Facts::at(&paths::locate(target)?).ok().flatten();
        is_on_the_way_to_image() && facts().is_some_and(|facts| is_result(facts.id))
    };
    match request {
        Request::Change(Change::Remove(target)) if is_spared(target) => Some(0),
        Request::Open(open)
            if open.flags & libc::O_TRUNC != 0 && is_spared(Target::Path(open.path)) =>
        {
            let mut call = *call;
            call.arguments[open.path.index] = c"/dev/null".as_ptr() as usize;
            Some(call.execute())
        }
        _ => None,
    }
}

/// The result of a call that must not have its effect a second time, and does not.
pub fn spare_from_rerun(call: &Call, request: Request) -> Option<i64> {
    if !seat::may_be_wrapper() || !seat::has_job_to_protect() {
        return None;
    }
    spare_results(call, request).or_else(|| {
        let emptied = match request {
            Request::Write(write) => {
                return is_spared(write.fd).then(|| write.buffers.len() as i64);
            }
            Request::Open(open) if open.flags & libc::O_TRUNC != 0 => Target::Path(open.path),
            Request::Resize { fd, .. } => Target::Descriptor(fd),
            Request::Change(Change::Truncate(file, _)) => file,
            _ => return None,
        };
        is_running_again().then(|| id_of(emptied).map(note_remade));
        None
    })
}

/// Under a stub, only the rank starts again.
fn is_running_again() -> bool {
    seat::is_settled() && seat::is_open() && job::tether().board().stub.load(SeqCst) == 0
}

fn remade(id: FileId) -> u64 {
    job::key_of(("made anew by a wrapper", id, job::tether().rank))
}

fn note_remade(id: FileId) {
    Table::Written.set_bit(remade(id));
}

/// Whether a write to `fd` would append what the wrapper's first run has.
fn is_spared(fd: RawFd) -> bool {
    /// The last file that needs no more notes, since a program writes one many times over.
    static NOTED: AtomicU64 = AtomicU64::new(0);
    let appended = flags_of(fd).contains(OFlags::APPEND).then(|| named_file(fd));
    let Some(Facts { id, length, .. }) = appended.flatten() else { return false };
    if is_running_again() {
        if length == 0 {
            note_remade(id);
        }
        return keep::store().has_early_append(id) && !Table::Written.has_bit(remade(id));
    }
    if NOTED.swap(id.0, Relaxed) != id.0 {
        if !seat::is_settled() {
            keep::or_step_down(keep::store().note_early_append(id));
        }
        if !seat::holds_journal() {
            notes::note(Note::WrapperAppend);
        }
    }
    false
}

/// Call before writing to a restarted wrapper's pipe what its last one has had. A line's files are
/// as they were at its cut, so from there the output comes again as standard output does.
pub(super) fn before_refilling_pipe() {
    let board = job::tether().board();
    let has_gone_back = board.from_line.load(SeqCst) && !board.moved.load(SeqCst);
    if !has_gone_back && !job::is_solo() && notes::has_note(Note::WrapperAppend) {
        job::diverge(
            "the restart of its wrapper",
            "output that a command may have appended to a file",
            "no way to give it again without appending it twice",
        );
    }
}
