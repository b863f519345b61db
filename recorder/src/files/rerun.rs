//! A wrapper that runs again, in the middle of the job.
//!
//! What its earlier commands append is in the files already. On the way to a checkpoint it may also begin
//! by clearing away the results of an earlier job, and now those are the rank's own, which the rank
//! will not write again.

use std::os::fd::RawFd;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::fs::OFlags;
use undying_undo::{Facts, FileId, Mark, Note};

use super::change::id_of;
use super::table::{Files, Kind};
use super::{flags_of, keep, named_file, notes, paths, second_run};
use crate::cpu::Call;
use crate::job::{self, Table};
use crate::request::{Change, Request, Target};
use crate::seat;

const PIPED: &str =
    "a wrapper pipes its rank's output to a command whose state no checkpoint holds";

/// Call when the rank first writes a file. The note outlasts the host's table.
pub fn note_result(id: FileId) {
    let tether = job::tether();
    let has_wrapper = tether.board().stub.load(SeqCst) != 0 || Table::Execs.own().load(SeqCst) != 0;
    if has_wrapper {
        keep::or_step_down(keep::store().mark(id, Mark::Result));
    }
}

impl Files {
    /// Call for each checkpoint or image, which takes the rank's output so far to be in place.
    pub fn note_wrappers_outputs(&self) {
        static HAS_TOLD: AtomicBool = AtomicBool::new(false);
        for (fd, file) in self.iter() {
            match &file.kind {
                Kind::Foreign(pipe) if pipe.has_output() && !HAS_TOLD.swap(true, Relaxed) => {
                    keep::tie_to_start(PIPED);
                    job::tether().notice(format!(
                        "{PIPED}, so the job cannot be resumed, and a lost host takes it back to its start; \
                         have the wrapper use `>`, or pipe the output of `undying` itself"
                    ));
                }
                Kind::Redirect if flags_of(fd).intersects(OFlags::WRONLY | OFlags::RDWR) => {
                    named_file(fd).inspect(|it| {
                        keep::or_step_down(keep::store().mark(it.id, Mark::Redirect))
                    });
                }
                _ => {}
            }
        }
    }
}

fn is_on_the_way_to_checkpoint() -> bool {
    let board = job::tether().board();
    !seat::holds_journal() && (board.thawing.load(SeqCst) || board.jumping.load(SeqCst))
}

/// Unlike an image, the program's own checkpoint does not hold what it has written to a wrapper's `>`.
fn is_redirect_to_keep(target: Target) -> bool {
    job::tether().board().jumping.load(SeqCst)
        && id_of(target).is_some_and(|id| keep::store().has_mark(id, Mark::Redirect))
}

pub fn is_result(id: FileId) -> bool {
    is_on_the_way_to_checkpoint() && keep::store().has_mark(id, Mark::Result)
}

/// The result of a call that would remove or empty one of the rank's files, and does neither.
fn spare_results(call: &Call, request: Request) -> Option<i64> {
    let is_spared = |target| {
        let facts = || Facts::at(&paths::locate(target)?).ok().flatten();
        is_on_the_way_to_checkpoint() && facts().is_some_and(|facts| is_result(facts.id))
    };
    match request {
        Request::Change(Change::Remove(target))
            if is_spared(target) || is_redirect_to_keep(target) =>
        {
            Some(0)
        }
        Request::Open(open)
            if open.flags & libc::O_TRUNC != 0 && is_redirect_to_keep(Target::Path(open.path)) =>
        {
            Some(open.repeat(call))
        }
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
        note_late_append(request);
        return None;
    }
    second_run::check(call, request).or_else(|| spare_results(call, request)).or_else(|| {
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

/// A command of a wrapper's pipeline may start after `MPI_Init`, and then looks like a child of the rank.
fn note_late_append(request: Request) {
    static IS_NOTED: AtomicBool = AtomicBool::new(false);
    if let Request::Write(write) = request
        && seat::mode() == seat::Mode::Bystander
        && !IS_NOTED.load(Relaxed)
        && seat::has_job_to_protect()
        && appended_file(write.fd).is_some()
    {
        notes::note(Note::WrapperAppend);
        IS_NOTED.store(true, Relaxed);
    }
}

fn appended_file(fd: RawFd) -> Option<Facts> {
    flags_of(fd).contains(OFlags::APPEND).then(|| named_file(fd))?
}

/// Under a stub, only the rank starts again.
pub(super) fn is_running_again() -> bool {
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
    let Some(Facts { id, length, .. }) = appended_file(fd) else { return false };
    if is_running_again() {
        if length == 0 {
            note_remade(id);
        }
        return keep::store().has_mark(id, Mark::EarlyAppend)
            && !Table::Written.has_bit(remade(id));
    }
    if NOTED.swap(id.0, Relaxed) != id.0 {
        if !seat::is_settled() {
            keep::or_step_down(keep::store().mark(id, Mark::EarlyAppend));
        }
        if !seat::holds_journal() {
            notes::note(Note::WrapperAppend);
        }
    }
    false
}

/// Call before writing to a restarted wrapper's pipe what its last one has had.
pub(super) fn before_refilling_pipe() {
    if !job::is_solo() && notes::has_note(Note::WrapperAppend) {
        job::diverge(
            "the restart of its wrapper",
            "output that a command may have appended to a file",
            "no way to give it again without appending it twice",
        );
    }
}
