//! A rank's notebook: what it tells those who watch it, and what the agent has recorded of it.
//!
//! ```text
//! | counters | the wait, encoded | how far each stream is recorded | a ring of moments | strategies |
//! ```
//!
//! Unless the job is recorded, only its first pages are ever touched.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use undying_protocol::notes::{Effort, Mismatch, Moment, Usage, Wait};
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank, control};

use crate::{Board, Host};

pub(crate) const NOTEBOOK_BYTES: usize = 3 << 20;

/// Where each part starts, in words.
const WAIT: usize = 32;
const RECORDED: usize = 8 << 10;
const RING: usize = 32 << 10;
const MOMENTS: u64 = 64 << 10;
const USAGE: usize = RING + Moment::WORDS * MOMENTS as usize;
/// A strategy's row: the four numbers of its [`Effort`], then `OPERATION=STRATEGY` padded with zeros.
const USAGE_WORDS: usize = 12;
const USAGE_ROWS: usize = 64;
const _: () = assert!(8 * (USAGE + USAGE_WORDS * USAGE_ROWS) <= NOTEBOOK_BYTES);

#[derive(Clone, Copy)]
enum Counter {
    /// Odd while a wait is published. It changes whenever the wait does.
    WaitSerial,
    WaitWords,
    Mismatch,
    Replayed,
    MomentsAdded,
    MomentsDropped,
    /// The agent writes the rest, on a cache line of their own.
    MomentsTaken = 16,
    SnapshotTime,
}

#[derive(Clone, Copy)]
pub struct Notebook<'h>(&'h [AtomicU64]);

impl Board {
    /// The most program-ordered sends, and the most receives, of any incarnation.
    pub fn progress(&self) -> (u64, u64) {
        (self.sends.load(Relaxed), self.receives.load(Relaxed))
    }
}

impl Host {
    pub fn notebook(&self, rank: Rank) -> Notebook<'_> {
        let end = self.volume(rank, crate::VolumeId::Messages).range().start;
        Notebook(self.slice(end - NOTEBOOK_BYTES, NOTEBOOK_BYTES / 8))
    }

    fn recorded(&self, owner: Rank, stream: StreamId) -> &AtomicU64 {
        &self.notebook(owner).0[RECORDED..RING][stream.index()]
    }

    /// Where the part of a stream starts that the recording still needs.
    pub(crate) fn unrecorded(&self, owner: Rank, stream: StreamId) -> Position {
        match self.settings.record && !matches!(stream, StreamId::From(_)) {
            true => Position(self.recorded(owner, stream).load(SeqCst)),
            false => Position::END,
        }
    }

    /// Lets go of a stream before `end`.
    pub fn publish_recorded(&self, owner: Rank, stream: StreamId, end: Position) {
        self.recorded(owner, stream).store(end.0, SeqCst);
        self.trim_epoch().fetch_add(1, SeqCst);
    }
}

impl<'h> Notebook<'h> {
    fn counter(&self, counter: Counter) -> &'h AtomicU64 {
        &self.0[counter as usize]
    }

    pub fn withdraw_wait(&self) {
        let serial = self.counter(Counter::WaitSerial);
        serial.store(serial.load(Relaxed).next_multiple_of(2), Relaxed);
        fence(Release);
    }

    pub fn publish_wait(&self, wait: &Wait) {
        self.withdraw_wait();
        let mut bytes = control::encode(wait).unwrap_or_default();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let words = self.0[WAIT..RECORDED].iter().zip(bytes.as_chunks().0);
        self.counter(Counter::WaitWords).store(words.len() as u64, Relaxed);
        words.for_each(|(word, &bytes)| word.store(u64::from_le_bytes(bytes), Relaxed));
        self.counter(Counter::WaitSerial).fetch_add(1, Release);
    }

    /// The published wait, unless it changes while it is read.
    pub fn wait(&self) -> Option<Wait> {
        let serial =
            Some(self.counter(Counter::WaitSerial).load(Acquire)).filter(|n| n % 2 == 1)?;
        let count = self.counter(Counter::WaitWords).load(Relaxed) as usize;
        let words = self.0[WAIT..RECORDED].iter().take(count);
        let bytes: Vec<u8> = words.flat_map(|word| word.load(Relaxed).to_le_bytes()).collect();
        fence(Acquire);
        let is_whole = self.counter(Counter::WaitSerial).load(Relaxed) == serial;
        is_whole.then(|| control::decode(&bytes).ok())?
    }

    /// False if the rank has met one before.
    pub fn note_first_mismatch(&self, mismatch: Mismatch) -> bool {
        self.counter(Counter::Mismatch).compare_exchange(0, mismatch.pack(), SeqCst, SeqCst).is_ok()
    }

    pub fn mismatch(&self) -> Option<Mismatch> {
        Mismatch::unpack(self.counter(Counter::Mismatch).load(SeqCst))
    }

    /// While the rank recovers: its sends and receives so far.
    pub fn replayed(&self) -> &'h AtomicU64 {
        self.counter(Counter::Replayed)
    }

    /// When the rank's snapshot was taken, in ns of the monotonic clock; 0 if it has none.
    pub fn snapshot_time(&self) -> &'h AtomicU64 {
        self.counter(Counter::SnapshotTime)
    }

    pub fn dropped_moments(&self) -> &'h AtomicU64 {
        self.counter(Counter::MomentsDropped)
    }

    fn usage_rows(&self) -> &'h [[AtomicU64; USAGE_WORDS]] {
        self.0[USAGE..][..USAGE_WORDS * USAGE_ROWS].as_chunks().0
    }

    pub fn publish_usage(&self, rows: &[Usage]) {
        for (index, (row, usage)) in self.usage_rows().iter().zip(rows).enumerate() {
            let mut name = format!("{}={}", usage.operation, usage.strategy).into_bytes();
            name.resize(8 * USAGE_WORDS, 0);
            let words = row[4..].iter().zip(name.as_chunks().0);
            words.for_each(|(word, &bytes)| word.store(u64::from_le_bytes(bytes), Relaxed));
            self.update_usage(index, usage.effort);
        }
    }

    /// False if the row has not been published.
    #[inline]
    pub fn update_usage(
        &self,
        row: usize,
        Effort { calls, messages, bytes, logged }: Effort,
    ) -> bool {
        self.usage_rows().get(row).is_none_or(|row| {
            let words = row.iter().zip([calls, messages, bytes, logged]);
            words.for_each(|(word, count)| word.store(count, Relaxed));
            row[4].load(Relaxed) != 0
        })
    }

    pub fn usage(&self) -> Vec<Usage> {
        let read = |row: &[AtomicU64; USAGE_WORDS]| {
            let [calls, messages, bytes, logged, name @ ..] =
                row.each_ref().map(|it| it.load(Relaxed));
            let name = name.map(u64::to_le_bytes);
            let name = String::from_utf8_lossy(name.as_flattened());
            let (operation, strategy) = name.trim_end_matches('\0').split_once('=')?;
            let effort = Effort { calls, messages, bytes, logged };
            Some(Usage { operation: operation.into(), strategy: strategy.into(), effort })
        };
        self.usage_rows().iter().map_while(read).collect()
    }

    fn slot(&self, number: u64) -> &'h [AtomicU64] {
        &self.0[RING + (number % MOMENTS) as usize * Moment::WORDS..][..Moment::WORDS]
    }

    /// False if the ring is full.
    pub fn add_moment(&self, moment: Moment) -> bool {
        let added = self.counter(Counter::MomentsAdded).load(Relaxed);
        let has_room = added - self.counter(Counter::MomentsTaken).load(Acquire) < MOMENTS;
        if has_room {
            let words = self.slot(added).iter().zip(moment.pack());
            words.for_each(|(word, value)| word.store(value, Relaxed));
            self.counter(Counter::MomentsAdded).store(added + 1, Release);
        }
        has_room
    }

    /// Moves up to `most` moments to `bytes`, packed, if there are at least `least`.
    pub fn take_moments(&self, least: u64, most: u64, bytes: &mut Vec<u8>) {
        let taken = self.counter(Counter::MomentsTaken).load(Relaxed);
        let added = self.counter(Counter::MomentsAdded).load(Acquire).min(taken + most);
        if added >= taken + least {
            for word in (taken..added).flat_map(|number| self.slot(number)) {
                bytes.extend_from_slice(&word.load(Relaxed).to_le_bytes());
            }
            self.counter(Counter::MomentsTaken).store(added, Release);
        }
    }
}
