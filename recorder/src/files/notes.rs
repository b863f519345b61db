//! What the job's record says of the changes that a rank's children have made, which decides whether a
//! replay may start one a second time.

use undying_undo::{Note, Store};

use super::keep;
use crate::{across, job, seat};

fn put(store: &Store, note: Note) -> std::io::Result<()> {
    store.note(job::tether().rank.0, note)
}

pub fn note(note: Note) {
    across::await_right_to_write();
    keep::or_step_down(put(&keep::store(), note));
}

pub fn forget(note: Note) {
    keep::store().forget_note(job::tether().rank.0, note);
}

pub fn has_note(note: Note) -> bool {
    keep::store().has_note(job::tether().rank.0, note)
}

/// Call before a process that may be a child of the rank makes such a change.
pub(super) fn note_change(change: Note) {
    match (seat::is_open(), change) {
        (false, _) => note(change),
        // The rank is on its way back, and this was noted in its first life.
        _ if seat::is_settled() => across::await_right_to_write(),
        (true, Note::Overwrite) => note(Note::EarlyOverwrite),
        (true, _) => note(Note::EarlyCumulative),
    }
}

/// Whether a child that was started after `MPI_Init`, or one that `is_early`, may have made a change
/// that must not be made again. Others may have built on whatever one wrote that `has_ended`.
pub fn forbid_second_run(is_early: bool, has_ended: bool) -> bool {
    let any = |cumulative, overwrite| has_note(cumulative) || has_ended && has_note(overwrite);
    is_early && any(Note::EarlyCumulative, Note::EarlyOverwrite)
        || (!is_early || has_note(Note::ChildAtInit)) && any(Note::Cumulative, Note::Overwrite)
}

/// Call when a child has ended that was started in generation `since`. A replay from a later line
/// finds it still running.
pub fn keep_for_lines_since(since: u64) {
    if job::tether().host.generation() > since && has_note(Note::Cumulative) {
        keep::in_stores_from(since + 1, |store| put(store, Note::ChildAtCut));
    }
}

/// Call when no replay of this life can start any of the rank's earlier children again.
pub fn forget_changes() {
    let rank = job::tether().rank.0;
    if !keep::stores_from(1).any(|store| store.has_note(rank, Note::ChildAtCut)) {
        keep::store().forget_note(rank, Note::Overwrite);
        keep::store().forget_note(rank, Note::Cumulative);
    }
}
