//! A volume: the segments of the streams that one process writes, and a directory of them.
//!
//! The directory is the only record of what a slot holds, and one store changes an entry. So a
//! writer that dies at any instruction leaves it whole.
//!
//! Streams can share a finished segment. One of them has it in a slot as usual, and each of the others
//! has a **hollow** slot, which holds nothing but a word that names the first.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use undying_protocol::stream::{PADDING, StreamId, Word};
use undying_protocol::{Position, Rank};

use crate::{Host, SEGMENT_BYTES};

const NUMBER_BITS: u32 = 40;
/// The one page of a hollow slot.
const HOLLOW_BYTES: usize = 4096;

/// The first word of a hollow slot. No segment starts with such a word.
pub fn reference_to(slot: usize) -> Word {
    Word::inline(PADDING, slot as u64 + 1)
}

/// A segment's name: its stream, and its number in the stream plus one. Zero names none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment(pub u64);

impl Segment {
    pub fn new(stream: StreamId, number: u64) -> Segment {
        Segment((stream.index() as u64) << NUMBER_BITS | (number + 1))
    }

    /// A name in `stream` that no segment will ever have.
    pub fn never(stream: StreamId) -> Segment {
        Segment::new(stream, (1 << NUMBER_BITS) - 2)
    }

    pub fn in_entry(entry: &AtomicU64) -> Option<Segment> {
        Some(Segment(entry.load(Acquire))).filter(|segment| segment.0 != 0)
    }

    pub fn stream(self) -> StreamId {
        StreamId::from_index((self.0 >> NUMBER_BITS) as usize)
    }

    pub fn number(self) -> u64 {
        (self.0 & ((1 << NUMBER_BITS) - 1)) - 1
    }

    pub fn end(self) -> Position {
        start_of(self.number() + 1)
    }

    /// The slot of `directory` that holds this segment. The search starts at `hint`.
    pub fn find(self, directory: &[AtomicU64], hint: usize) -> Option<usize> {
        let hint = hint.min(directory.len());
        (hint..directory.len()).chain(0..hint).find(|&slot| directory[slot].load(Acquire) == self.0)
    }
}

#[inline]
pub fn number_of(position: Position) -> u64 {
    position.0 / SEGMENT_BYTES as u64
}

#[inline]
pub fn start_of(number: u64) -> Position {
    Position(number * SEGMENT_BYTES as u64)
}

#[inline]
pub fn offset_of(position: Position) -> usize {
    position.0 as usize % SEGMENT_BYTES
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeId {
    /// The rank's messages, and the determinants of its MPI calls.
    Messages,
    /// Apart, because it is written before anyone knows which process is the rank.
    Journal,
    /// What the daemon has received.
    Inbox,
}

impl VolumeId {
    pub const ALL: [VolumeId; 3] = [VolumeId::Messages, VolumeId::Journal, VolumeId::Inbox];

    pub fn of(stream: StreamId) -> VolumeId {
        match stream {
            StreamId::Journal => VolumeId::Journal,
            StreamId::From(_) => VolumeId::Inbox,
            StreamId::Matches | StreamId::Outcomes | StreamId::To(_) => VolumeId::Messages,
        }
    }

    pub(crate) fn bit(self) -> u32 {
        1 << self as u32
    }
}

#[derive(Clone, Copy)]
pub struct Volume<'h> {
    host: &'h Host,
    start: usize,
}

impl Host {
    pub(crate) fn volume(&self, rank: Rank, id: VolumeId) -> Volume<'_> {
        let bytes = self.layout.volume_bytes();
        let start = match id {
            VolumeId::Messages => self.rank_part(rank).end - 2 * bytes,
            VolumeId::Journal => self.rank_part(rank).end - bytes,
            VolumeId::Inbox => self.daemon_part(rank).end - bytes,
        };
        Volume { host: self, start }
    }

    /// The memory that a rank's log has taken.
    pub fn resident_bytes(&self, rank: Rank) -> u64 {
        let bytes = VolumeId::ALL.map(|id| self.volume(rank, id)).map(|volume| {
            let hollow = volume.hollow_slots().load(Acquire) as usize;
            volume.directory().len().saturating_sub(hollow) * SEGMENT_BYTES + hollow * HOLLOW_BYTES
        });
        bytes.iter().sum::<usize>() as u64
    }
}

impl<'h> Volume<'h> {
    pub fn range(self) -> Range<usize> {
        self.start..self.start + self.host.layout.volume_bytes()
    }

    pub fn slots_used(self) -> &'h AtomicU64 {
        self.host.at(self.start)
    }

    /// How many of the slots in use are hollow. A writer's death can leave it too high, never too low.
    pub fn hollow_slots(self) -> &'h AtomicU64 {
        self.host.at(self.start + 8)
    }

    /// How many segments the stream has had. The last of them is never reused.
    pub fn opened(self, stream: StreamId) -> &'h AtomicU64 {
        &self.host.row(self.start, 0)[stream.index()]
    }

    /// Before this position the stream may have been overwritten without being spilled.
    pub fn discarded(self, stream: StreamId) -> &'h AtomicU64 {
        &self.host.row(self.start, 1)[stream.index()]
    }

    /// The stream's tail when its writer first saw a generation, and that generation.
    pub fn cut(self, stream: StreamId) -> (&'h AtomicU64, &'h AtomicU64) {
        let word = |row| &self.host.row(self.start, row)[stream.index()];
        (word(2), word(3))
    }

    pub fn mark_cut(self, stream: StreamId, generation: u64, tail: Position) {
        let (position, marked) = self.cut(stream);
        // An earlier writer may have made this cut.
        if marked.load(Relaxed) != generation {
            position.store(tail.0, Relaxed);
            marked.store(generation, Release);
        }
    }

    /// The entries of the slots that have ever been used.
    pub fn directory(self) -> &'h [AtomicU64] {
        let used = (self.slots_used().load(Acquire) as usize).min(self.host.layout.slots);
        self.host.slice(self.start + self.host.layout.row(4), used)
    }

    pub fn slot_range(self, slot: usize) -> Range<usize> {
        let start = self.start + self.host.layout.segments() + slot * SEGMENT_BYTES;
        start..start + SEGMENT_BYTES
    }

    pub fn slot_address(self, slot: usize) -> *mut u8 {
        self.host.address(self.slot_range(slot).start)
    }

    pub fn first_word(self, slot: usize) -> &'h AtomicU64 {
        self.host.at(self.slot_range(slot).start)
    }

    /// The slot that `slot` refers to, if it is hollow.
    pub fn referent(self, slot: usize) -> Option<usize> {
        let word = Word(self.first_word(slot).load(Acquire));
        let referent = (word.value() as usize).checked_sub(1)?;
        (word == reference_to(referent) && referent < self.host.layout.slots).then_some(referent)
    }

    /// Where the bytes of the segment in `slot` are. They stay there while its entry is unchanged.
    pub fn segment_address(self, slot: usize) -> *mut u8 {
        self.slot_address(self.referent(slot).unwrap_or(slot))
    }
}
