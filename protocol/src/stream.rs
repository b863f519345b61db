//! Streams: append-only sequences of records, with one writer each.
//!
//! A record is a header word, then a body padded to 8 bytes. A word of zero means "not yet written".
//!
//! ```text
//!  63             32 31        8 7  6    0
//! +-----------------+-----------+---+------+
//! |    argument     | body size | 0 | kind |   followed by the body
//! +-----------------+-----------+---+------+
//! |            value            | 1 | kind |   no body
//! +-----------------------------+---+------+
//! ```

use serde::{Deserialize, Serialize};

use crate::{Position, Rank};

pub const WORD_BYTES: usize = 8;
/// The largest body that a record may have.
pub const MAX_BODY: usize = 64 << 10;

/// The kind of record that fills a gap, in a log that was loaded from a line.
pub const PADDING: u8 = 0x7f;

const INLINE: u64 = 0x80;

/// The header of a record. Kinds 1 to 126 belong to the stream's user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Word(pub u64);

impl Word {
    pub const MAX_VALUE: u64 = (1 << 56) - 1;

    #[inline]
    pub const fn with_body(kind: u8, argument: u32, body_size: usize) -> Word {
        debug_assert!(kind != 0 && (kind as u64) < INLINE && body_size <= MAX_BODY);
        Word(kind as u64 | (body_size as u64) << 8 | (argument as u64) << 32)
    }

    #[inline]
    pub const fn inline(kind: u8, value: u64) -> Word {
        debug_assert!(kind != 0 && (kind as u64) < INLINE && value <= Word::MAX_VALUE);
        Word(kind as u64 | INLINE | value << 8)
    }

    #[inline]
    pub const fn kind(self) -> u8 {
        self.0 as u8 & 0x7f
    }

    #[inline]
    pub const fn argument(self) -> u32 {
        (self.0 >> 32) as u32
    }

    #[inline]
    pub const fn value(self) -> u64 {
        self.0 >> 8
    }

    #[inline]
    pub const fn body_size(self) -> usize {
        if self.0 & INLINE == 0 { (self.0 as u32 >> 8) as usize } else { 0 }
    }

    /// Header, body and padding.
    #[inline]
    pub const fn record_size(self) -> usize {
        WORD_BYTES + self.body_size().next_multiple_of(WORD_BYTES)
    }
}

/// A published record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub word: Word,
    pub start: Position,
}

impl Record {
    #[inline]
    pub fn body(self) -> Position {
        self.start.plus(WORD_BYTES)
    }

    #[inline]
    pub fn end(self) -> Position {
        self.start.plus(self.word.record_size())
    }
}

/// One of a rank's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StreamId {
    /// What the process got from the system: clocks, randomness, files.
    Journal,
    /// What wildcard receives matched, and which receives were cancelled.
    Matches,
    /// The outcomes of polls, in program order.
    Outcomes,
    /// Messages to a peer.
    To(Rank),
    /// The daemon's copy of what a peer sent over a socket, at the same positions.
    From(Rank),
}

impl StreamId {
    /// How many streams each rank of a job has.
    pub fn count(ranks: u32) -> usize {
        3 + 2 * ranks as usize
    }

    pub fn all(ranks: u32) -> impl Iterator<Item = StreamId> {
        (0..StreamId::count(ranks)).map(StreamId::from_index)
    }

    #[inline]
    pub fn index(self) -> usize {
        match self {
            StreamId::Journal => 0,
            StreamId::Matches => 1,
            StreamId::Outcomes => 2,
            StreamId::To(peer) => 3 + 2 * peer.index(),
            StreamId::From(peer) => 4 + 2 * peer.index(),
        }
    }

    pub fn from_index(index: usize) -> StreamId {
        match index {
            0 => StreamId::Journal,
            1 => StreamId::Matches,
            2 => StreamId::Outcomes,
            _ if index % 2 == 1 => StreamId::To(Rank((index as u32 - 3) / 2)),
            _ => StreamId::From(Rank((index as u32 - 4) / 2)),
        }
    }
}

pub trait StreamReader {
    /// The first record at or after `at`, once it is published. `at` is the start or end of a record.
    fn record(&mut self, at: Position) -> Option<Record>;

    /// Shows `visit` part of a published body. If the bytes move meanwhile, `visit` runs again,
    /// and only its last run counts.
    fn view<T>(&mut self, at: Position, size: usize, visit: impl FnMut(&[u8]) -> T) -> T;

    /// Like [`StreamReader::view`], for a visit that cannot be taken back, such as a write to a
    /// socket. `None` if the bytes moved during it.
    fn view_once<T>(
        &mut self,
        at: Position,
        size: usize,
        visit: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let mut visit = Some(visit);
        self.view(at, size, |bytes| visit.take().map(|visit| visit(bytes)))
    }
}

pub trait StreamWriter {
    /// The end of the last record that this writer knows of.
    fn tail(&self) -> Position;

    /// Moves to the end of what earlier incarnations published.
    fn reopen(&mut self);

    /// Lets `fill` write the body, then publishes the record.
    fn append(&mut self, word: Word, fill: impl FnOnce(&mut [u8]));

    /// Appends the same records to several streams of one rank, which may then share their memory.
    /// `fill` gets a record's index and body. `published` follows each batch that all the streams have.
    fn append_to_all(
        writers: &mut [&mut Self],
        words: impl Iterator<Item = Word>,
        mut fill: impl FnMut(usize, &mut [u8]),
        mut published: impl FnMut(),
    ) {
        for (index, word) in words.enumerate() {
            writers.iter_mut().for_each(|writer| writer.append(word, |body| fill(index, body)));
            published();
        }
    }

    /// Replaces the last record, which has no body, and which this writer appended.
    /// False if the stream was cut since, so that the record must stay as it is.
    fn amend(&mut self, word: Word) -> bool;
}
