//! What goes to one peer next. It holds positions; the bytes stay in the log.

use std::io::{self, IoSlice};

use super::frame::Passage;
use super::{HEADER_BYTES, Header, LinkError, MAX_FRAME_BYTES, Socket};
use crate::Position;
use crate::stream::{PADDING, StreamReader, WORD_BYTES};

/// A frame with no records says how far the peer's stream is consumed, in steps of this.
const REPORT_STEP: u64 = 256 << 10;

/// What came of an attempt to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sent {
    pub any: bool,
    /// Nothing was left to send.
    pub all: bool,
}

/// One connection's progress through a stream.
#[derive(Clone, Copy)]
pub(super) struct Outbox {
    /// The end of the last frame that the socket has taken whole.
    pub sent: Position,
    /// The least that is worth reporting as consumed, in a frame with nothing else.
    pub next_report: Position,
    pub frame: Passage,
}

impl Outbox {
    /// Replays the stream from `received`.
    pub fn new(received: Position) -> Outbox {
        Outbox { sent: received, next_report: Position(REPORT_STEP), frame: Passage::NONE }
    }

    /// Offers the socket the rest of a frame, or else a new one with all the flits that lie side by
    /// side. Those are chosen before `may_send` is asked.
    pub fn flush(
        &mut self,
        socket: &mut impl Socket,
        log: &mut impl StreamReader,
        consumed: Position,
        may_send: impl FnOnce() -> bool,
    ) -> io::Result<Sent> {
        let frame = if self.frame.passed > 0 {
            Header::decode_unchecked(&self.frame.header)
        } else {
            let (start, size) = self.next_run(log)?;
            let is_idle = size == 0 && consumed < self.next_report;
            if is_idle || !may_send() {
                return Ok(Sent { any: false, all: is_idle });
            }
            let describe = |records: &[u8]| Header::of(self.sent, start, consumed, records).0;
            let frame = if size == 0 { describe(&[]) } else { log.view(start, size, describe) };
            self.frame.header = frame.encode();
            frame
        };
        let mut write = |body: &[u8]| {
            let mut pieces = &mut [&self.frame.header, body].map(IoSlice::new)[..];
            IoSlice::advance_slices(&mut pieces, self.frame.passed);
            socket.write(pieces)
        };
        let count = match frame.body_size() {
            0 => write(&[])?,
            size => (log.view_once(frame.start.plus(WORD_BYTES), size, write))
                .ok_or_else(|| io::Error::other("the log moved while it was being sent"))??,
        };
        self.frame.passed += count;
        if self.frame.passed < HEADER_BYTES + frame.body_size() {
            return Ok(Sent { any: count > 0, all: false });
        }
        (self.sent, self.frame.passed) = (frame.end(), 0);
        self.next_report = Position((frame.consumed.0 / REPORT_STEP + 1) * REPORT_STEP);
        Ok(Sent { any: true, all: consumed < self.next_report && log.record(self.sent).is_none() })
    }

    /// Where the unsent records start, and how many bytes of them follow without a gap.
    fn next_run(&self, log: &mut impl StreamReader) -> Result<(Position, usize), LinkError> {
        let mut next = log.record(self.sent);
        let start = next.map_or(self.sent, |first| first.start);
        let mut end = start;
        while let Some(flit) =
            next.filter(|flit| flit.start == end && flit.end() <= start.plus(MAX_FRAME_BYTES))
        {
            if flit.word.kind() == PADDING {
                return Err(LinkError::Gone);
            }
            end = flit.end();
            next = log.record(end);
        }
        Ok((start, (end.0 - start.0) as usize))
    }
}
