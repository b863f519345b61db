//! A wrapper that runs again on the way to an image. It may begin by clearing away the results of an
//! earlier job, and now those are the rank's own, which the rank will not write again.

use std::sync::atomic::Ordering::SeqCst;

use undying_undo::{Facts, FileId};

use super::keep;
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
pub fn spare_results(call: &Call, request: Request) -> Option<i64> {
    let is_spared = |target| {
        let facts = || Facts::at(&keep::locate(target)?).ok().flatten();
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
