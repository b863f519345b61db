//! What the recorder tells the job, and the words that it shares with the host's other ranks.

use std::fmt::Display;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use undying_protocol::Divergence;
use undying_protocol::control::Report;
use undying_tether::Tether;

use crate::{across, journal, seat};

/// Has this process done something that a replay cannot repeat?
static IS_UNREPLAYABLE: AtomicBool = AtomicBool::new(false);

pub fn tether() -> &'static Tether {
    undying_tether::get().expect("the recorder runs only in a job")
}

/// Reports that the replay cannot go on, and waits for the launcher to act.
pub fn diverge(event: impl ToString, logged: impl ToString, found: impl ToString) -> ! {
    tether().diverged(Divergence::new(event, logged, found));
    tether().abort(1, "its replay diverged")
}

/// Whether this rank is replayed alone, after its job and perhaps on another machine.
pub fn is_solo() -> bool {
    tether().settings().solo
}

/// A rank that is replayed alone does nothing that its record does not hold.
pub fn stop_if_solo(next: impl FnOnce() -> String) {
    if is_solo() {
        tether().report(Report::PastRecord(next()));
        tether().await_orders(|_| None::<()>);
    }
}

/// Makes the rank's next failure restart the whole job.
pub fn forbid_replay(reason: impl Display) {
    forbid_replay_or(reason, "the whole job restarts");
}

/// The same, where a failure has another `consequence`.
pub fn forbid_replay_or(reason: impl Display, consequence: &str) {
    stop_if_solo(|| format!("{reason}, which cannot be replayed"));
    if journal::is_replaying() || seat::is_regenerating() {
        diverge(
            "a point that it had passed before",
            "nothing that a replay cannot repeat",
            &reason,
        );
    }
    let is_news = !IS_UNREPLAYABLE.swap(true, Relaxed);
    if seat::holds_journal() {
        mark_unreplayable();
        if is_news {
            tether().notice(format!(
                "a rank cannot be replayed past {reason}; if it fails, {consequence}"
            ));
        }
    }
}

/// Holds for the rank whether or not this process turns out to be it.
pub fn rule_out_replay() {
    IS_UNREPLAYABLE.store(true, Relaxed);
    mark_unreplayable();
}

/// The launcher must know before anything can see the effect, or it would replay a lost host's rank.
pub fn mark_unreplayable() {
    if !tether().board().unreplayable.swap(true, SeqCst) {
        across::keep_determinants();
    }
    across::await_right_to_write();
}

pub fn is_unreplayable() -> bool {
    IS_UNREPLAYABLE.load(Relaxed)
}

/// The parts of the host's shared table.
#[derive(Clone, Copy)]
pub enum Table {
    /// One bit for each file, older than the job, that a rank has changed.
    Touched,
    /// One bit for each file that a rank has written, and one for each pair of the two.
    Written,
    /// How often each file has been locked.
    LockCounts,
    /// Who is making a change that must happen exactly once.
    Turns,
    /// For each rank, the change that it is making...
    Pending,
    /// ...and how the next rank to take that turn found things.
    Witnessed,
    /// Pairs of an inherited pipe and how many bytes have gone through it.
    Pipes,
    /// For each rank, the process and command that last executed a program.
    Execs,
}

impl Table {
    const SIZES: [usize; 8] =
        [1 << 15, 1 << 16, 1 << 13, 1 << 12, 1 << 12, 1 << 12, 1 << 13, 1 << 12];

    pub fn words(self) -> &'static [AtomicU64] {
        const { assert!(Self::start(Self::SIZES.len()) <= undying_log::SHARED_TABLE_WORDS) };
        &tether().host.shared_table()[Self::start(self as usize)..][..Self::SIZES[self as usize]]
    }

    const fn start(index: usize) -> usize {
        if index == 0 { 0 } else { Self::start(index - 1) + Self::SIZES[index - 1] }
    }

    /// Several keys may share a word.
    pub fn word(self, key: u64) -> &'static AtomicU64 {
        &self.words()[key as usize % self.words().len()]
    }

    /// This rank's word.
    pub fn own(self) -> &'static AtomicU64 {
        self.word(tether().rank.0.into())
    }

    pub fn set_bit(self, key: u64) {
        self.word(key / 64).fetch_or(1 << (key % 64), SeqCst);
    }

    pub fn has_bit(self, key: u64) -> bool {
        self.word(key / 64).load(SeqCst) & 1 << (key % 64) != 0
    }
}

/// A key for the table, the same in every process. It is never 0.
pub fn key_of(value: impl std::hash::Hash) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value).max(1)
}
