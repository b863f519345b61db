//! How far each stream has been read, and how much of it is still needed.

use super::{Completion, State};
use crate::endpoint::{Endpoint, Medium};
use crate::message::{Flits, Header, Logged};
use crate::{Buffer, Position, Rank};

/// How far a reader gets before it publishes its position again.
const PUBLISH_EVERY: usize = 64 << 10;

#[derive(Clone)]
pub(in crate::endpoint) struct Inbound<R> {
    pub(in crate::endpoint) reader: R,
    /// Every message that starts before this is matched or pending.
    pub(in crate::endpoint) cursor: Position,
    published: Position,
    /// The end of the last flit received. It passes `cursor` if other messages lie among the flits.
    received: Position,
}

impl<R> Inbound<R> {
    pub(in crate::endpoint) fn new(reader: R) -> Self {
        Inbound {
            reader,
            cursor: Position::START,
            published: Position::START,
            received: Position::START,
        }
    }
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// Moves each cursor past every flit that was received, so that a prologue can end there.
    pub(in crate::endpoint) fn take_in_passed(&mut self) {
        for source in Rank::all(self.ranks()) {
            let received = self.inbound[source.index()].received;
            while self.inbound[source.index()].cursor < received && self.take_in(source) {}
        }
    }

    #[inline]
    pub(in crate::endpoint) fn complete_flits(
        &mut self,
        Logged { header, first }: &Logged,
        flits: &Flits,
    ) {
        let received = &mut self.inbound[header.envelope.peer.index()].received;
        *received = flits.end().max(*received);
        self.complete(header, flits.adjacent_end().unwrap_or(first.end()));
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, header: &Header, end: Position) -> Completion {
        self.medium.received(header);
        self.traffic.received += 1;
        self.traffic.received_bytes += header.size as u64;
        let source = header.envelope.peer;
        let inbound = &mut self.inbound[source.index()];
        inbound.cursor = inbound.cursor.max(end);
        if inbound.cursor >= inbound.published.plus(PUBLISH_EVERY) {
            self.publish_consumed(source);
        }
        Completion::of(header)
    }

    pub(in crate::endpoint) fn publish_consumed(&mut self, source: Rank) {
        let inbound = &mut self.inbound[source.index()];
        inbound.published = inbound.cursor;
        self.medium.consumed(source, self.oldest_needed(source));
    }

    /// How far each message from `source` that is still arriving has been copied.
    fn arriving_from(&self, source: Rank) -> impl Iterator<Item = Position> {
        self.transfers.iter().filter_map(move |&key| match self.receives.get(key)?.state {
            State::Arriving(message, flits) if message.header.envelope.peer == source => {
                Some(flits.end())
            }
            _ => None,
        })
    }

    pub(in crate::endpoint) fn oldest_needed(&self, source: Rank) -> Position {
        self.arriving_from(source)
            .chain(self.pending.oldest(source))
            .fold(self.inbound[source.index()].cursor, Ord::min)
    }

    pub(in crate::endpoint) fn furthest_read(&self, source: Rank) -> Position {
        let inbound = &self.inbound[source.index()];
        self.arriving_from(source).fold(inbound.cursor.max(inbound.received), Ord::max)
    }
}
