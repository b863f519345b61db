//! What a job on several hosts adds: the launcher's book of files, and determinants that must be
//! outside this host before their effects are.

use undying_protocol::control::Report;
use undying_protocol::file_book::Question;

use crate::{clock, job, seat};

#[inline]
pub fn has_several_hosts() -> bool {
    job::tether().settings().several_hosts
}

/// Whether this process's journal is one that another host may have to replay.
#[inline]
pub fn may_move() -> bool {
    has_several_hosts() && seat::holds_journal()
}

pub fn has_moved() -> bool {
    job::tether().board().moved.load(std::sync::atomic::Ordering::Relaxed)
}

/// Returns when no line is being cut and this host has not been replaced. Call it once a change is
/// in the journal, and again just before making it.
#[inline]
pub fn await_right_to_write() {
    job::tether().host.gates().await_right_to_write();
}

/// Returns once what this host has logged would survive its loss.
pub fn keep_determinants() {
    if has_several_hosts() {
        job::tether().ask(Report::KeepDeterminants);
    }
}

/// Keeps the determinants too. Other hosts act on the book, so it is as much outside as a file.
pub fn ask(question: Question) -> [u64; 3] {
    await_right_to_write();
    job::tether().ask(Report::AboutFiles { question, is_asked: true }).into()
}

pub fn tell(question: Question) {
    await_right_to_write();
    job::tether().report(Report::AboutFiles { question, is_asked: false });
}

/// Call when this process takes up the rank's journal, and when that is first claimed.
pub fn begin_life() {
    if may_move() && seat::is_settled() {
        tell(Question::Revived);
        clock::keep_epochs(|epochs| ask(Question::Epochs(epochs)));
    }
}
