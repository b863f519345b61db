//! The queue of flit vectors for one peer. It holds positions; the bytes stay in the log.

use std::io::{self, IoSlice};
use std::ops::Range;

use super::connection::refused;
use super::{Frame, FrameHeader, HEADER_BYTES, LinkError, MAX_FRAME_BYTES};
use crate::Position;
use crate::stream::StreamReader;

/// A frame with no records says how far the peer's stream is consumed, in steps of this.
const REPORT_STEP: u64 = 256 << 10;

/// The kind of record that fills a gap, in a log that was loaded from a line.
const PADDING: u8 = 0x7f;

/// Flits that lie side by side and travel as one frame.
struct FlitVector {
    header: FrameHeader,
    /// Counted from the start of the queue.
    bytes: Range<usize>,
}

/// One connection's progress through a stream.
pub struct Outbox {
    /// The queue covers `start..end` of the stream, without a gap, and so lies in one segment.
    start: Position,
    end: Position,
    queue: Vec<FlitVector>,
    /// How much of the queue, headers included, the socket has taken.
    written: usize,
    /// What the last frame said was consumed. `None` if the peer is owed a frame in any case.
    reported: Option<Position>,
}

impl Outbox {
    /// Replays the stream from `received`.
    pub fn new(received: Position) -> Outbox {
        Outbox {
            start: received,
            end: received,
            queue: Vec::new(),
            written: 0,
            reported: Some(Position::START),
        }
    }

    /// Has a frame sent even if there is nothing to say, to learn whether the peer still listens.
    pub fn probe(&mut self) {
        self.reported = None;
    }

    /// Offers `write` what is published and unsent. True if it took any.
    pub fn flush(
        &mut self,
        log: &mut impl StreamReader,
        consumed: Position,
        may_send: impl FnOnce() -> bool,
        write: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        if self.queue.is_empty() {
            let sent = self.end;
            self.refill(log, consumed).map_err(refused)?;
            if self.queue.is_empty() || !may_send() {
                self.queue.clear();
                self.end = sent;
                return Ok(false);
            }
            self.reported = Some(consumed);
        }
        let gather = |flits: &[u8]| {
            let pieces =
                self.queue.iter().flat_map(|vector| [&vector.header, &flits[vector.bytes.clone()]]);
            let mut pieces: Vec<_> = pieces.map(IoSlice::new).collect();
            let mut unsent = &mut pieces[..];
            IoSlice::advance_slices(&mut unsent, self.written);
            write(unsent)
        };
        let moved = || io::Error::other("the log moved while it was being sent");
        let count = match self.size() {
            0 => gather(&[])?,
            size => log.view_once(self.start, size, gather).ok_or_else(moved)??,
        };
        self.written += count;
        if self.written == self.size() + self.queue.len() * HEADER_BYTES {
            self.queue.clear();
        }
        Ok(count > 0)
    }

    fn size(&self) -> usize {
        (self.end.0 - self.start.0) as usize
    }

    fn refill(&mut self, log: &mut impl StreamReader, consumed: Position) -> Result<(), LinkError> {
        let mut follows = self.end;
        let Some(first) = log.record(self.end) else {
            if self.reported.is_none_or(|told| told.0 / REPORT_STEP < consumed.0 / REPORT_STEP) {
                let header = Frame { follows, start: follows, consumed, bytes: &[] }.header();
                self.queue.push(FlitVector { header, bytes: 0..0 });
                (self.start, self.written) = (follows, 0);
            }
            return Ok(());
        };
        (self.start, self.end, self.written) = (first.start, first.start, 0);
        let mut next = Some(first);
        while next.is_some() {
            let (start, offset) = (self.end, self.size());
            while let Some(flit) = next.filter(|flit| flit.end() <= start.plus(MAX_FRAME_BYTES)) {
                if flit.word.kind() == PADDING {
                    return Err(LinkError::Gone);
                }
                self.end = flit.end();
                next = log.record(self.end).filter(|flit| flit.start == self.end);
            }
            let bytes = offset..self.size();
            let header = log.view(start, bytes.len(), |bytes| {
                Frame { follows, start, consumed, bytes }.header()
            });
            self.queue.push(FlitVector { header, bytes });
            follows = self.end;
        }
        Ok(())
    }
}
