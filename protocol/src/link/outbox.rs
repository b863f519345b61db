//! The queue of flit vectors for one peer. It holds positions; the bytes stay in the log.

use std::io::{self, IoSlice};
use std::ops::Range;

use super::{Frame, FrameHeader, HEADER_BYTES, MAX_FRAME_BYTES};
use crate::Position;
use crate::stream::StreamReader;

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
}

impl Outbox {
    /// Replays the stream from `received`.
    pub fn new(received: Position) -> Outbox {
        Outbox { start: received, end: received, queue: Vec::new(), written: 0 }
    }

    /// Offers `write` what is published and unsent. True if it took any.
    pub fn flush(
        &mut self,
        log: &mut impl StreamReader,
        write: impl FnOnce(&[IoSlice]) -> io::Result<usize>,
    ) -> io::Result<bool> {
        if self.queue.is_empty() {
            self.refill(log);
        }
        if self.queue.is_empty() {
            return Ok(false);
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
        let count = log.view_once(self.start, self.size(), gather).ok_or_else(moved)??;
        self.written += count;
        if self.written == self.size() + self.queue.len() * HEADER_BYTES {
            self.queue.clear();
        }
        Ok(count > 0)
    }

    fn size(&self) -> usize {
        (self.end.0 - self.start.0) as usize
    }

    fn refill(&mut self, log: &mut impl StreamReader) {
        let Some(first) = log.record(self.end) else { return };
        let mut follows = self.end;
        (self.start, self.end, self.written) = (first.start, first.start, 0);
        let mut next = Some(first);
        while next.is_some() {
            let (start, offset) = (self.end, self.size());
            while let Some(flit) = next.filter(|flit| flit.end() <= start.plus(MAX_FRAME_BYTES)) {
                self.end = flit.end();
                next = log.record(self.end).filter(|flit| flit.start == self.end);
            }
            let bytes = offset..self.size();
            let header =
                log.view(start, bytes.len(), |bytes| Frame { follows, start, bytes }.header());
            self.queue.push(FlitVector { header, bytes });
            follows = self.end;
        }
    }
}
