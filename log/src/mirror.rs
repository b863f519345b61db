//! Writing an inbox, from the daemon or from a rank that has borrowed the socket.
//!
//! A frame's body is read into place beyond the tail, where nobody looks. Publishing it takes a few
//! stores, which are noted first and may be repeated. So the daemon can finish them for a rank that
//! is stopped or dead, and then knows the inbox's end.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use undying_os::fail_point;
use undying_os::x86_64::{LINE_BYTES, prefetch_for_writing};
use undying_protocol::link::{Channel, Header, Inbox};
use undying_protocol::stream::{StreamId, StreamWriter, WORD_BYTES};
use undying_protocol::{Position, Rank};

use crate::loans::PUBLISHING;
use crate::volume::{Segment, number_of, offset_of, start_of};
use crate::writer::NEXT_SEGMENT;
use crate::{Loan, Pool, SEGMENT_BYTES, Turn, Writer};

/// A sender leaves a segment empty only by dying at the instant that it has opened it.
const MOST_EMPTY_SEGMENTS: u64 = 256;
/// How much is fetched between two reads of a socket.
const WARM_BYTES: usize = 32 * LINE_BYTES;

pub struct Mirror {
    pool: Arc<Pool>,
    peer: Rank,
    tail: Position,
    /// That of the connection which is lent, or 0.
    permit: u64,
    /// No other process can write to the inbox, and `tail` is its end.
    is_settled: bool,
    /// The slot that was last written.
    slot: usize,
    /// The memory that frames like the last one will fill, and that has not been fetched yet.
    cold: Range<usize>,
}

impl Mirror {
    /// For a daemon, with a `permit` of 0. It must [`Inbox::settle`] first.
    pub fn new(pool: Arc<Pool>, peer: Rank, permit: u64) -> Mirror {
        Mirror { pool, peer, tail: Position::START, permit, is_settled: false, slot: 0, cold: 0..0 }
    }

    #[inline]
    pub fn loan(&self) -> &Loan {
        self.pool.host.loan(self.pool.rank, self.peer)
    }

    pub fn permit(&self) -> u64 {
        self.permit
    }

    pub fn is_settled(&self) -> bool {
        self.is_settled
    }

    /// Shares a settled inbox and its connection from now on, with whoever has `permit`.
    pub fn lend(&mut self, permit: u64, channel: &Channel) {
        (self.permit, self.is_settled) = (permit, false);
        let loan = self.loan();
        loan.store(channel, self.tail);
        loan.has_backlog.store(true, Relaxed);
        loan.is_broken.store(false, Relaxed);
        loan.is_damaged.store(false, Relaxed);
        loan.permit.store(permit, SeqCst);
    }

    pub fn take_for_daemon(&self) -> Turn {
        self.loan().take_for_daemon(self.pool.host.board(self.pool.rank).started().incarnation)
    }

    /// Goes on where the last turn ended. The caller has just taken its own.
    #[inline]
    pub fn begin_turn(&mut self) -> Channel {
        let channel;
        (channel, self.tail) = self.loan().load();
        channel
    }

    #[inline]
    pub fn end_turn(&self, channel: &Channel) {
        let loan = self.loan();
        loan.store(channel, self.tail);
        loan.end_turn();
    }

    /// Fetches a little more of the memory that the next frames will be read into.
    #[inline]
    pub fn warm(&mut self) {
        if !self.cold.is_empty() {
            let slot = self.pool.volume().slot_address(self.slot);
            let lines = self.cold.clone().take(WARM_BYTES).step_by(LINE_BYTES);
            lines.for_each(|at| prefetch_for_writing(slot.wrapping_add(at)));
            self.cold.start += WARM_BYTES;
        }
    }

    /// Adds to a settled inbox all that it lacks of the peer's stream in this host's memory.
    pub fn take_over(&mut self) {
        assert!(self.is_settled);
        let mut writer = self.writer();
        writer.take_over_from(self.peer);
        self.tail = writer.tail();
    }

    fn stream(&self) -> StreamId {
        StreamId::From(self.peer)
    }

    fn writer(&self) -> Writer {
        let mut writer = Writer::new(self.pool.clone(), self.stream());
        writer.reopen();
        writer
    }

    /// The address of `at`, which is in the last segment or beyond it.
    #[inline]
    fn address(&mut self, at: Position) -> *mut u8 {
        let (volume, segment) = (self.pool.volume(), Segment::new(self.stream(), number_of(at)));
        if volume.directory().get(self.slot).and_then(Segment::in_entry) != Some(segment) {
            self.slot = self.pool.reserve(segment);
        }
        volume.slot_address(self.slot).wrapping_add(offset_of(at))
    }

    #[inline]
    fn store(&mut self, at: Position, word: u64) {
        // SAFETY: positions of records are aligned to words, and the slot is writable here.
        unsafe { AtomicU64::from_ptr(self.address(at).cast()) }.store(word, Release);
    }

    /// Where each segment ends that lies between `tail` and a frame at `start`.
    fn ends(tail: Position, start: Position) -> impl Iterator<Item = Position> {
        (number_of(tail)..number_of(start)).map(move |number| start_of(number).max(tail))
    }

    #[inline]
    fn commit(&mut self, tail: Position, start: Position, first: u64) {
        Mirror::ends(tail, start).for_each(|end| self.store(end, NEXT_SEGMENT.0));
        fail_point::reach("frame-publishing");
        self.store(start, first);
        if offset_of(start) == 0 {
            self.pool.volume().opened(self.stream()).fetch_max(number_of(start) + 1, Release);
        }
    }
}

impl Inbox for Mirror {
    #[inline]
    fn tail(&self) -> Position {
        self.tail
    }

    /// Revokes the loan. Even if the result is false, the inbox has stopped growing.
    fn settle(&mut self) -> bool {
        if self.is_settled {
            return true;
        }
        self.permit = 0;
        self.loan().permit.fetch_and(PUBLISHING, SeqCst);
        self.is_settled = self.take_for_daemon() != Turn::Busy;
        let [tail, start, first] = self.loan().frame.each_ref().map(|word| word.load(SeqCst));
        // The rank cannot begin to publish another frame, so those words were this one's.
        if self.loan().is_publishing() {
            self.commit(Position(tail), Position(start), first);
            self.pool.host.signals(self.pool.rank).messages.ring();
        }
        if self.is_settled {
            self.loan().permit.store(0, SeqCst);
            self.loan().end_turn();
            self.tail = self.writer().tail();
        }
        self.is_settled
    }

    #[inline]
    fn room(&mut self, frame: &Header) -> Option<&mut [u8]> {
        let skipped = number_of(frame.start).checked_sub(number_of(self.tail))?;
        let is_next = offset_of(frame.start) == 0 && (1..=MOST_EMPTY_SEGMENTS).contains(&skipped);
        let fits = offset_of(frame.start) + frame.size + WORD_BYTES <= SEGMENT_BYTES;
        if !(fits && (frame.start == self.tail || is_next)) {
            return None;
        }
        let body = self.address(frame.start).wrapping_add(WORD_BYTES);
        // SAFETY: the range is within the slot. It is past the tail, where no reader looks, and
        // only the process whose turn it is writes there.
        Some(unsafe { std::slice::from_raw_parts_mut(body, frame.body_size()) })
    }

    #[inline]
    fn publish(&mut self, frame: &Header) -> bool {
        // A reused segment holds old payload, which might look like a header.
        self.store(frame.end(), 0);
        // Whoever finishes this must find every slot taken already.
        Mirror::ends(self.tail, frame.start).for_each(|end| _ = self.address(end));
        let generation = self.pool.host.generation_word().load(Acquire);
        self.pool.volume().mark_cut(self.stream(), generation, self.tail);
        let loan = self.loan();
        for (word, value) in loan.frame.iter().zip([self.tail.0, frame.start.0, frame.first.0]) {
            word.store(value, Release);
        }
        let (idle, busy) = (self.permit, self.permit | PUBLISHING);
        if loan.permit.compare_exchange(idle, busy, SeqCst, Relaxed).is_err() {
            return false;
        }
        self.commit(self.tail, frame.start, frame.first.0);
        self.loan().permit.fetch_and(!PUBLISHING, SeqCst);
        self.tail = frame.end();
        let next = offset_of(self.tail);
        self.cold = next..SEGMENT_BYTES.min(next + 4 * frame.size);
        true
    }
}
