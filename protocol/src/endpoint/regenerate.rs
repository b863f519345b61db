//! Sending during a replay: a message that is in the log is compared with it, not sent again.
//!
//! Messages are paired by lane and sequence, since lanes may interleave differently this time.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::{Endpoint, Medium};
use crate::message::{FLIT_BYTES, Header, Lane, Logged};
use crate::stream::{StreamId, StreamReader, StreamWriter};
use crate::{Buffer, Divergence, Envelope, Payload, Position, Rank};

#[derive(Clone)]
pub(super) struct Regeneration<R> {
    reader: R,
    /// Logged messages lie between `cursor` and `end`, and in `passed`.
    cursor: Position,
    end: Position,
    /// Messages that the search for another lane's went past. No queue is empty.
    passed: FxHashMap<Lane, VecDeque<Logged>>,
}

impl<R: StreamReader> Regeneration<R> {
    fn peek(&mut self, peer: Rank) -> Option<Logged> {
        Logged::find(&mut self.reader, peer, &mut self.cursor)
            .filter(|next| next.first.start < self.end)
    }

    fn take(&mut self, peer: Rank, lane: Lane) -> Option<Logged> {
        if let Some(queue) = self.passed.get_mut(&lane) {
            let oldest = queue.pop_front();
            if queue.is_empty() {
                self.passed.remove(&lane);
            }
            return oldest;
        }
        loop {
            let message = self.peek(peer)?;
            self.cursor = message.first.end();
            match message.header.envelope.lane() {
                found if found == lane => return Some(message),
                other => self.passed.entry(other).or_default().push_back(message),
            }
        }
    }

    pub(super) fn reached(&self) -> Position {
        let passed = self.passed.get(&Lane::Program).and_then(VecDeque::front);
        passed.map_or(self.cursor, |message| message.first.start)
    }

    fn is_finished(&mut self, peer: Rank) -> bool {
        self.passed.is_empty() && self.peek(peer).is_none()
    }
}

fn describe(header: &Header) -> String {
    format!("message {} to rank {}", header.sequence, header.envelope.peer)
}

/// The first place at which two pieces differ, with a few bytes of each from there on.
fn difference(offset: usize, logged: &[u8], found: &[u8]) -> Option<(usize, String, String)> {
    if logged == found {
        return None;
    }
    let index = logged.iter().zip(found).position(|(old, new)| old != new)?;
    let hex =
        |bytes: &[u8]| bytes[index..].iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    Some((offset + index, hex(logged), hex(found)))
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    pub(super) fn reopen_outbound(&mut self, peer: Rank, cursor: Position) {
        let outbound = &mut self.outbound[peer.index()];
        outbound.writer.reopen();
        let end = outbound.writer.tail();
        if cursor < end {
            let reader = self.medium.reader(StreamId::To(peer));
            let mut regeneration =
                Regeneration { reader, cursor, end, passed: FxHashMap::default() };
            outbound.regeneration = regeneration.peek(peer).map(|_| Box::new(regeneration));
            // The last incarnation may have died between a flit and the call that announces it.
            self.medium.published(peer);
        }
    }

    /// Whether the next message in the lane of `envelope` is logged already, and has that envelope.
    pub fn regenerates_next(&mut self, envelope: &Envelope) -> bool {
        let (peer, lane) = (envelope.peer, envelope.lane());
        let Some(regeneration) = &mut self.outbound[peer.index()].regeneration else {
            return false;
        };
        let Some(next) = regeneration.take(peer, lane) else { return false };
        regeneration.passed.entry(lane).or_default().push_front(next);
        next.header.envelope == *envelope
    }

    #[cold]
    pub(super) fn regenerate(&mut self, header: &Header, payload: &(impl Payload + ?Sized)) {
        let peer = header.envelope.peer;
        let slot = &mut self.outbound[peer.index()].regeneration;
        let mut regeneration = slot.take().expect("the caller saw it");
        if let Some(logged) = regeneration.take(peer, header.envelope.lane()) {
            self.traffic.regenerated += 1;
            self.compare(&mut regeneration.reader, &logged, header, payload);
        } else if self.check_is_new(header) {
            self.append(header, payload);
        }
        if !regeneration.is_finished(peer) {
            self.outbound[peer.index()].regeneration = Some(regeneration);
        }
    }

    /// Compares as much of the message as the log holds, then writes the rest.
    fn compare(
        &mut self,
        reader: &mut M::Reader,
        logged: &Logged,
        header: &Header,
        payload: &(impl Payload + ?Sized),
    ) {
        if logged.header != *header {
            return self.medium.diverged(Divergence::new(describe(header), logged.header, header));
        }
        let mut piece = vec![0; header.size.min(FLIT_BYTES)];
        let mut flits = logged.flits();
        let mut first_difference = None;
        while let Some(found) = flits.advance(reader, |offset, old| {
            let new = &mut piece[..old.len()];
            payload.read(offset, new);
            difference(offset, old, new)
        }) {
            first_difference = first_difference.or(found);
        }
        if let Some((offset, old, new)) = first_difference {
            let event = format!("byte {offset} of {} ({header})", describe(header));
            self.medium.diverged(Divergence::of_content(event, old, new));
        }
        if !self.medium.is_before_jump() {
            self.append_rest(header.envelope.peer, payload, flits.offset(), Some(logged));
        }
    }

    /// A program-ordered message that is not in the log cannot come before an event that is.
    /// False if the message is not to be sent: what a prologue relays depends on timing, and the life
    /// that took the checkpoint has sent all that was owed before it.
    #[inline(always)]
    pub(super) fn check_is_new(&mut self, header: &Header) -> bool {
        if !self.is_bound_by_log() {
            return true;
        }
        if header.envelope.lane() == Lane::Program {
            self.medium.diverged(Divergence::new(describe(header), "no such message", header));
        }
        !self.medium.is_before_jump()
    }

    /// Checks, as the rank finishes, that it has done all that earlier incarnations did.
    pub fn check_nothing_is_missing(&mut self) {
        for peer in Rank::all(self.ranks()) {
            let Some(regeneration) = &mut self.outbound[peer.index()].regeneration else {
                continue;
            };
            if let Some(Logged { header, .. }) = regeneration.take(peer, Lane::Program) {
                self.medium.diverged(Divergence::new(
                    describe(&header),
                    header,
                    "the end of the run",
                ));
            }
        }
        if self.outcomes.is_replaying() {
            self.medium.diverged(Divergence::new(
                "MPI_Finalize",
                "another poll",
                "the end of the run",
            ));
        }
    }
}
