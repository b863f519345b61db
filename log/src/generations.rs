//! Cutting every stream of a host at one moment, while the ranks run on.
//!
//! The agent begins a generation. Each writer looks at its number before every append, and marks
//! its tail when the number has changed. Whatever caused a record was written before that record's
//! writer looked, so the records before the marks include all their own causes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::{Host, VolumeId};

/// The current generation and those that are kept share a cache line, which is rarely written.
const OFFSET: usize = 128;
/// Two committed lines, and one that is being committed.
const KEPT: usize = 3;

impl Host {
    pub(crate) fn generation_word(&self) -> &AtomicU64 {
        self.at(self.layout.common().start + OFFSET)
    }

    fn kept_words(&self) -> &[AtomicU64] {
        self.slice(self.layout.common().start + OFFSET + 8, KEPT)
    }

    /// Grows each time that a line is cut. It is 0 until the first.
    pub fn generation(&self) -> u64 {
        self.generation_word().load(SeqCst)
    }

    /// The generations that the job may go back to, starting with 0: the start of the job.
    pub fn kept_generations(&self) -> impl Iterator<Item = u64> {
        let lines = self.kept_words().iter().map(|word| word.load(SeqCst));
        [0].into_iter().chain(lines.filter(|&generation| generation != 0))
    }

    pub fn begin_generation(&self, generation: u64) {
        let free = self.kept_words().iter().find(|word| word.load(SeqCst) == 0);
        free.expect("an old generation ends before a new one begins").store(generation, SeqCst);
        self.generation_word().store(generation, SeqCst);
    }

    pub fn end_generation(&self, generation: u64) {
        for word in self.kept_words() {
            let _ = word.compare_exchange(generation, 0, SeqCst, SeqCst);
        }
    }

    /// Where the current generation cut a stream. Ask after reading a record: with no cut yet, that
    /// record is before it.
    pub fn cut(&self, owner: Rank, stream: StreamId) -> Option<Position> {
        let (position, marked) = self.volume(owner, VolumeId::of(stream)).cut(stream);
        (marked.load(Acquire) == self.generation()).then(|| Position(position.load(Acquire)))
    }
}
