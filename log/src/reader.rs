//! Reading a stream in place, or from the spill file.
//!
//! A slot may be spilled and reused while it is being read. So a reader checks the slot's
//! directory entry after each read, and reads again from the file if the entry has changed.

use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use undying_os::x86_64::prefetch;
use undying_protocol::message::FLIT_BYTES;
use undying_protocol::stream::{Record, StreamId, StreamReader, WORD_BYTES, Word};
use undying_protocol::{Position, Rank};

use crate::spill::SpilledSegment;
use crate::volume::{Segment, number_of, offset_of, start_of};
use crate::writer::NEXT_SEGMENT;
use crate::{Host, SEGMENT_BYTES, VolumeId, publication};

const NO_SEGMENT: u64 = u64::MAX;
const HINTS: usize = 8;
/// Stands in for the directory entry of a private copy, which never moves.
static UNCHANGING: AtomicU64 = AtomicU64::new(0);

/// What a forgiving reader finds in place of a segment that is gone. Zeros read as the stream's end.
static NOTHING: [AtomicU64; SEGMENT_BYTES / 8] = [const { AtomicU64::new(0) }; SEGMENT_BYTES / 8];

pub struct Reader {
    /// The current segment: its number, its bytes, and the entry that must still hold `expected`.
    number: u64,
    bytes: *const u8,
    entry: *const AtomicU64,
    expected: u64,
    opened: *const AtomicU64,
    limit: Position,

    host: Arc<Host>,
    owner: Rank,
    stream: StreamId,
    /// Slots of recent segments, by the low bits of their numbers.
    hints: [u32; HINTS],
    spilled: Option<Box<SpilledSegment>>,
    /// For a forgiving reader: whether it has read a segment that was gone.
    lost: Option<bool>,
}

// SAFETY: the pointers are into the host's mapping or the reader's own copy, and it keeps both.
unsafe impl Send for Reader {}

impl Reader {
    pub fn new(host: Arc<Host>, owner: Rank, stream: StreamId) -> Reader {
        Reader {
            number: NO_SEGMENT,
            bytes: null(),
            entry: &UNCHANGING,
            expected: 0,
            opened: host.volume(owner, VolumeId::of(stream)).opened(stream),
            limit: Position::END,
            host,
            owner,
            stream,
            hints: [0; HINTS],
            spilled: None,
            lost: None,
        }
    }

    /// Makes the stream seem to end at `limit`.
    pub fn up_to(self, limit: Position) -> Reader {
        Reader { limit, ..self }
    }

    /// For a reader that does not hold what it reads. It must ask [`Reader::take_loss`] afterwards.
    pub fn forgiving(self) -> Reader {
        Reader { lost: Some(false), ..self }
    }

    /// Whether some of what was read since the last call was gone, and so read as zeros.
    pub fn take_loss(&mut self) -> bool {
        let lost = self.lost == Some(true);
        if lost {
            (self.lost, self.number) = (Some(false), NO_SEGMENT);
        }
        lost
    }

    /// Makes the segment that holds `at` the current one. False if it has not been opened.
    #[inline]
    fn reach(&mut self, at: Position) -> bool {
        let number = number_of(at);
        // SAFETY: the word is in the host's mapping.
        number == self.number
            || number < unsafe { &*self.opened }.load(Acquire) && self.locate(number)
    }

    #[cold]
    fn locate(&mut self, number: u64) -> bool {
        let volume = self.host.volume(self.owner, VolumeId::of(self.stream));
        let (segment, directory) = (Segment::new(self.stream, number), volume.directory());
        let hint = |number: u64| self.hints[number as usize % HINTS] as usize;
        let known =
            directory.get(hint(number)).is_some_and(|entry| entry.load(Acquire) == segment.0);
        let from = if known { hint(number) } else { hint(number.wrapping_sub(1)) };
        if let Some(slot) = segment.find(directory, from) {
            self.hints[number as usize % HINTS] = slot as u32;
            (self.bytes, self.entry) = (volume.segment_address(slot), &directory[slot]);
            self.expected = segment.0;
        } else {
            self.load_spilled(number);
        }
        self.number = number;
        true
    }

    #[cold]
    fn load_spilled(&mut self, number: u64) {
        let copy = self.spilled.get_or_insert_with(SpilledSegment::new);
        let bytes = match copy.load(&self.host, self.owner, Segment::new(self.stream, number)) {
            Ok(()) => copy.bytes().as_ptr(),
            Err(_) if self.lost.is_some() => {
                self.lost = Some(true);
                NOTHING.as_ptr().cast()
            }
            Err(reason) => {
                let (owner, start) = (self.owner, start_of(number));
                (self.host.on_loss)(&format!("the log of rank {owner} at offset {start} {reason}"))
            }
        };
        (self.bytes, self.entry, self.expected) = (bytes, &UNCHANGING, 0);
    }

    /// Whether the stream's writer has begun. Unlike a read at the start, it survives trimming.
    pub fn has_begun(&self) -> bool {
        // SAFETY: the word is in the host's mapping.
        unsafe { &*self.opened }.load(Acquire) > 0
    }

    /// Whether what was just read from the current segment was really part of it.
    #[inline]
    fn confirm(&mut self) -> bool {
        // SAFETY: the entry is in the host's mapping, or static.
        let unchanged = publication::confirm(unsafe { &*self.entry }, self.expected);
        if !unchanged {
            self.number = NO_SEGMENT;
        }
        unchanged
    }
}

impl StreamReader for Reader {
    #[inline(always)]
    fn record(&mut self, mut at: Position) -> Option<Record> {
        assert!(at.0.is_multiple_of(WORD_BYTES as u64));
        while at < self.limit && self.reach(at) {
            // SAFETY: the word is aligned and within the current segment.
            let header = unsafe { &*self.bytes.add(offset_of(at)).cast::<AtomicU64>() };
            let word = Word(publication::observe(header));
            match word {
                _ if !self.confirm() => {}
                Word(0) => return None,
                NEXT_SEGMENT => at = start_of(number_of(at) + 1),
                _ => return Some(Record { word, start: at }),
            }
        }
        None
    }

    /// The range may span records, but not segments.
    #[inline(always)]
    fn view<T>(&mut self, at: Position, size: usize, mut visit: impl FnMut(&[u8]) -> T) -> T {
        assert!(size <= SEGMENT_BYTES - offset_of(at));
        loop {
            assert!(self.reach(at), "only published bytes are viewed");
            if size >= FLIT_BYTES {
                // The next flit's word can be on its way while this one is copied.
                prefetch(self.bytes.wrapping_add(offset_of(at) + size));
            }
            // SAFETY: the range is within the current segment. Published bytes change only when
            // the slot is reused, and then the result is thrown away.
            let result =
                visit(unsafe { std::slice::from_raw_parts(self.bytes.add(offset_of(at)), size) });
            if self.confirm() {
                return result;
            }
        }
    }

    /// Never `None` for the owner's daemon, which does the spilling.
    fn view_once<T>(
        &mut self,
        at: Position,
        size: usize,
        visit: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let is_spilled = at.0 < self.host.spilled(self.owner, self.stream).load(Acquire);
        if self.reach(at) && is_spilled && self.expected != 0 {
            self.load_spilled(self.number);
        }
        let mut visit = Some(visit);
        self.view(at, size, |bytes| visit.take().map(|visit| visit(bytes)))
    }
}
