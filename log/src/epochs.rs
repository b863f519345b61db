//! Cutting a host's determinants again and again, from any process, while the ranks run on.
//!
//! A cutter begins an epoch. As with a generation, a writer looks at the number before each record
//! and marks its tail when that has changed. Many cuts may be open at once, so it keeps several marks.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use undying_protocol::custody::{Mark, STREAMS};
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::Host;
use crate::board::Shared;

const MARKS: u64 = 32;

/// Who cuts. The agent counts by itself, so that busy ranks cannot overrun its marks.
#[derive(Clone, Copy)]
pub enum Cutter {
    Rank,
    Agent,
}

#[repr(C, align(128))]
pub(crate) struct Epochs([Count; 2]);

#[repr(C)]
struct Count {
    current: AtomicU64,
    /// One more than the last epoch in which a determinant was published.
    written: AtomicU64,
}

/// The words of one determinant stream.
#[repr(C, align(128))]
pub(crate) struct Custody {
    /// For each cutter, the last epoch that the writer has marked.
    seen: [AtomicU64; 2],
    /// What the launcher has, as a [`Mark`]. The agent writes it.
    kept_at: AtomicU64,
    kept_polls: AtomicU64,
    marks: [[AtomicU64; MARKS as usize]; 2],
}

// SAFETY: it holds only atomics, and all zeros is its first state.
unsafe impl Shared for Epochs {}
// SAFETY: as above.
unsafe impl Shared for Custody {}

impl Epochs {
    /// For a writer, before a record. True if an epoch has begun since its last.
    #[inline]
    pub fn mark(&self, stream: &Custody, tail: Position) -> bool {
        let mut begun = false;
        for ((count, seen), marks) in self.0.iter().zip(&stream.seen).zip(&stream.marks) {
            let (current, last) = (count.current.load(Acquire), seen.load(Relaxed));
            if current != last {
                for epoch in last.max(current.saturating_sub(MARKS)) + 1..=current {
                    marks[(epoch % MARKS) as usize].store(tail.0, Release);
                }
                seen.store(current, Release);
                begun = true;
            }
        }
        begun
    }

    /// For a writer, after a record: either a cutter has seen that, or it will know to cut again.
    #[inline]
    pub fn note_written(&self) {
        fence(SeqCst);
        for Count { current, written } in &self.0 {
            let next = current.load(Relaxed) + 1;
            if written.load(Relaxed) < next {
                written.fetch_max(next, SeqCst);
            }
        }
    }
}

/// One consistent cut.
pub(crate) struct Epoch<'h> {
    host: &'h Host,
    cutter: usize,
    pub number: u64,
}

impl Epoch<'_> {
    /// Ask after reading the record at `at`.
    pub fn follows(&self, stream: &Custody, at: Position) -> bool {
        let mark = &stream.marks[self.cutter][(self.number % MARKS) as usize];
        stream.seen[self.cutter].load(Acquire) < self.number || at.0 < mark.load(Acquire)
    }

    /// Whether the marks that were read were still this epoch's.
    pub fn was_whole(&self) -> bool {
        self.host.epochs().0[self.cutter].current.load(SeqCst) < self.number + MARKS
    }
}

impl Custody {
    pub fn kept(&self) -> Mark {
        let (at, polls) = (self.kept_at.load(SeqCst), self.kept_polls.load(SeqCst));
        Mark { at: Position(at), polls: if self.kept_at.load(SeqCst) == at { polls } else { 0 } }
    }
}

impl Host {
    pub(crate) fn epochs(&self) -> &Epochs {
        self.at(self.layout.epochs())
    }

    /// `None` for a stream of messages, and on a job's only host.
    pub(crate) fn custody(&self, owner: Rank, stream: StreamId) -> Option<&Custody> {
        let index = STREAMS.iter().position(|&known| known == stream)?;
        let all: &[Custody] = self.slice(self.layout.custody(owner), STREAMS.len());
        self.settings.several_hosts.then(|| &all[index])
    }

    pub(crate) fn begin_epoch(&self, cutter: Cutter) -> Epoch<'_> {
        let number = self.epochs().0[cutter as usize].current.fetch_add(1, SeqCst) + 1;
        fence(SeqCst);
        Epoch { host: self, cutter: cutter as usize, number }
    }

    /// Whether some determinant may be missing from the cut that began `epoch`.
    #[inline]
    pub(crate) fn was_written_since(&self, cutter: Cutter, epoch: u64) -> bool {
        self.epochs().0[cutter as usize].written.load(SeqCst) > epoch
    }

    /// Has the next cut look at every stream, as when one has just become the host's.
    pub fn note_new_determinants(&self) {
        self.epochs().note_written();
    }

    /// Says that the launcher has a determinant stream up to `mark`.
    pub fn set_kept(&self, owner: Rank, stream: StreamId, mark: Mark) {
        if let Some(custody) = self.custody(owner, stream) {
            custody.kept_polls.store(0, SeqCst);
            custody.kept_at.store(mark.at.0, SeqCst);
            custody.kept_polls.store(mark.polls, SeqCst);
        }
    }
}
