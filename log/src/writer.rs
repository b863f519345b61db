//! Appending to a stream.

use std::ptr::{from_ref, null_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use undying_os::x86_64::{LINE_BYTES, prefetch_for_writing};
use undying_protocol::Position;
use undying_protocol::message::FLIT_BYTES;
use undying_protocol::stream::{MAX_BODY, PADDING, StreamId, StreamWriter, WORD_BYTES, Word};

use crate::epochs::{Custody, Epochs};
use crate::volume::{Segment, number_of, offset_of, start_of};
use crate::{Pool, Role, SEGMENT_BYTES, publication};

/// Ends a segment: the next record starts the next one. No record spans two.
pub(crate) const NEXT_SEGMENT: Word = Word::inline(0x7f, 0);

/// How much is fetched between two looks for a message.
const WARM_BYTES: usize = 8 * LINE_BYTES;

const _: () = assert!(MAX_BODY + 2 * WORD_BYTES <= SEGMENT_BYTES);

/// The one writer of a stream. The word at the tail is always zero.
pub struct Writer {
    pool: Arc<Pool>,
    stream: StreamId,
    tail: Position,
    /// The tail's address, or null if its segment is not open yet.
    next: *mut u8,
    /// Bytes from the tail to the end of its segment; 0 if that is not open.
    room: usize,
    /// Up to here the stream's future memory has been fetched.
    warm: Position,
    /// The host's generation, and its value at the last append.
    generation: *const AtomicU64,
    seen: u64,
    /// For a rank's determinants, in a job on several hosts.
    custody: Option<(*const Epochs, *const Custody)>,
}

// SAFETY: the pointers are into a mapping that the pool keeps alive.
unsafe impl Send for Writer {}

impl Writer {
    /// A writer at the start of `stream`, which lies in the volume of `pool`.
    /// If the stream may have records already, call [`StreamWriter::reopen`] first.
    pub fn new(pool: Arc<Pool>, stream: StreamId) -> Writer {
        let generation = pool.host.generation_word();
        let custody =
            pool.host.custody(pool.rank, stream).filter(|_| pool.host.role != Role::Agent);
        Writer {
            custody: custody.map(|custody| (from_ref(pool.host.epochs()), from_ref(custody))),
            generation,
            seen: 0,
            pool,
            stream,
            tail: Position::START,
            next: null_mut(),
            room: 0,
            warm: Position::START,
        }
    }

    pub fn pool(&self) -> &Arc<Pool> {
        &self.pool
    }

    /// The word `distance` bytes from the tail.
    ///
    /// # Safety
    /// The tail's segment is open, and holds that word.
    #[inline]
    unsafe fn word_at(&self, distance: isize) -> &AtomicU64 {
        // SAFETY: records are aligned to words, and the caller vouches for the range.
        unsafe { AtomicU64::from_ptr(self.next.offset(distance).cast()) }
    }

    #[inline]
    fn advance(&mut self, bytes: usize) {
        self.tail = self.tail.plus(bytes);
        self.next = self.next.wrapping_add(bytes);
        self.room -= bytes;
    }

    #[inline]
    fn custody(&self) -> Option<(&Epochs, &Custody)> {
        // SAFETY: both are in the host's mapping.
        self.custody.map(|(epochs, custody)| unsafe { (&*epochs, &*custody) })
    }

    #[inline]
    fn note_written(&self) {
        self.custody().inspect(|(epochs, _)| epochs.note_written());
    }

    /// Marks the tail as the stream's cut, if a generation or an epoch has begun since the last append.
    #[inline]
    fn cut_if_due(&mut self) -> bool {
        // SAFETY: the word is in the host's mapping.
        let generation = unsafe { &*self.generation }.load(Acquire);
        let due = generation != self.seen;
        if due {
            self.cut(generation);
        }
        self.custody().is_some_and(|(epochs, custody)| epochs.mark(custody, self.tail)) | due
    }

    #[cold]
    fn cut(&mut self, generation: u64) {
        self.seen = generation;
        self.pool.volume().mark_cut(self.stream, generation, self.tail);
    }

    /// Fetches a little more of the memory that the next `bytes` will be written to. The log is larger
    /// than any cache, so an append would otherwise wait for each line. False if there is no more.
    #[inline]
    pub fn warm(&mut self, bytes: usize) -> bool {
        // The reader is polling the line at the tail, and would take it back.
        let from = self.warm.max(self.tail.plus(LINE_BYTES));
        let distance = (from.0 - self.tail.0) as usize;
        let is_wanted = distance < self.room.min(bytes + WARM_BYTES);
        if is_wanted {
            let lines = (distance..distance + WARM_BYTES).step_by(LINE_BYTES);
            lines.for_each(|at| prefetch_for_writing(self.next.wrapping_add(at)));
            self.warm = from.plus(WARM_BYTES);
        }
        is_wanted
    }

    /// Moves the tail forward to `position`, over records that nobody will read.
    pub fn skip_to(&mut self, position: Position) {
        if position <= self.tail {
            return;
        }
        if self.room == 0 || number_of(position) != number_of(self.tail) {
            if self.room > 0 {
                // SAFETY: every record leaves room for one more word.
                unsafe { self.word_at(0) }.store(NEXT_SEGMENT.0, Release);
            }
            (self.tail, self.room) = (start_of(number_of(position)), 0);
            self.open_next_segment();
        }
        while self.tail < position {
            let size = MAX_BODY.min((position.0 - self.tail.0) as usize - WORD_BYTES);
            self.append(Word::with_body(PADDING, 0, size), |_| ());
        }
    }

    fn leave_segment(&mut self) {
        (self.tail, self.next, self.room) = (start_of(number_of(self.tail) + 1), null_mut(), 0);
    }

    pub(crate) fn close_segment(&mut self) {
        if self.room > 0 {
            // SAFETY: every record leaves room for one more word.
            unsafe { self.word_at(0) }.store(NEXT_SEGMENT.0, Release);
            self.leave_segment();
        }
    }

    #[cold]
    fn open_next_segment(&mut self) {
        self.close_segment();
        debug_assert_eq!(offset_of(self.tail), 0);
        self.next = self.pool.open(Segment::new(self.stream, number_of(self.tail)));
        self.room = SEGMENT_BYTES;
    }
}

impl StreamWriter for Writer {
    #[inline]
    fn tail(&self) -> Position {
        self.tail
    }

    fn reopen(&mut self) {
        self.pool.forget();
        // The last incarnation may have died just before it said so.
        self.note_written();
        let volume = self.pool.volume();
        let Some(number) = volume.opened(self.stream).load(Acquire).checked_sub(1) else { return };
        let slot = Segment::new(self.stream, number).find(volume.directory(), 0);
        self.next = volume.segment_address(slot.expect("a stream's last segment stays in memory"));
        (self.tail, self.room) = (start_of(number), SEGMENT_BYTES);
        loop {
            // SAFETY: the segment is open, and every record leaves room for one more word.
            match Word(unsafe { self.word_at(0) }.load(Acquire)) {
                Word(0) => return,
                NEXT_SEGMENT => return self.leave_segment(),
                word => self.advance(word.record_size()),
            }
        }
    }

    #[inline(always)]
    fn append(&mut self, word: Word, fill: impl FnOnce(&mut [u8])) {
        self.cut_if_due();
        let size = word.record_size();
        if size + WORD_BYTES > self.room {
            assert!(word.body_size() <= MAX_BODY);
            self.open_next_segment();
        }
        // Later stores would all queue behind the first to a line that is not here yet.
        let ahead = if size >= FLIT_BYTES { size } else { 2 * LINE_BYTES };
        prefetch_for_writing(self.next.wrapping_add(size + ahead));
        // SAFETY: the record and the word after it fit in the segment, and no reader looks past
        // the word at the tail until that is stored, last.
        unsafe {
            let body = std::slice::from_raw_parts_mut(self.next.add(WORD_BYTES), word.body_size());
            publication::publish(
                self.word_at(0),
                self.word_at(size as isize),
                word.0,
                #[inline(always)]
                || fill(body),
            );
        }
        self.advance(size);
        self.note_written();
    }

    /// The first stream gets the records in segments of their own, and the others share those.
    fn append_to_all(
        writers: &mut [&mut Writer],
        words: impl Iterator<Item = Word>,
        mut fill: impl FnMut(usize, &mut [u8]),
        mut published: impl FnMut(),
    ) {
        let [first, others @ ..] = writers else { return };
        let mut words = words.enumerate().peekable();
        while words.peek().is_some() {
            first.cut_if_due();
            first.open_next_segment();
            let original = Segment::new(first.stream, number_of(first.tail));
            while let Some((index, word)) =
                words.next_if(|(_, word)| word.record_size() + WORD_BYTES <= first.room)
            {
                first.append(word, |body| fill(index, body));
            }
            first.close_segment();
            let slot = first.pool.slot_of(original);
            for other in &mut *others {
                other.cut_if_due();
                other.close_segment();
                other.pool.share(slot, Segment::new(other.stream, number_of(other.tail)));
                other.leave_segment();
            }
            published();
        }
    }

    #[inline]
    fn amend(&mut self, word: Word) -> bool {
        if self.cut_if_due() {
            return false;
        }
        assert!(self.room > 0 && self.room < SEGMENT_BYTES && word.body_size() == 0);
        // SAFETY: the segment is open and not empty, as just checked.
        unsafe { self.word_at(-(WORD_BYTES as isize)) }.store(word.0, Release);
        self.note_written();
        true
    }
}
