//! Taking messages in: matching each to its receive, and copying its flits as they are published.

use super::{Completion, Receive, Recorded, State};
use crate::determinant::Fate;
use crate::endpoint::{Endpoint, Medium};
use crate::message::{Flits, Logged};
use crate::stream::StreamReader;
use crate::{Buffer, Pattern, Position, Posting, Rank};

/// How many messages one look at a stream takes in, so that a flood cannot starve other streams.
const BATCH: usize = 64;

#[inline(always)]
fn copy_published(flits: &mut Flits, reader: &mut impl StreamReader, buffer: &mut impl Buffer) {
    let capacity = buffer.capacity();
    let mut store = |offset: usize, bytes: &[u8]| {
        if offset < capacity {
            buffer.write(offset, &bytes[..bytes.len().min(capacity - offset)]);
        }
    };
    while flits.advance(reader, &mut store).is_some() {}
}

#[inline(always)]
pub(super) fn copy_whole(
    at: Position,
    size: usize,
    reader: &mut impl StreamReader,
    buffer: &mut impl Buffer,
) {
    let size = size.min(buffer.capacity());
    if size > 0 {
        reader.view(
            at,
            size,
            #[inline(always)]
            |bytes| buffer.write(0, bytes),
        );
    }
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// Takes in what the waiting receives could want. True if anything moved.
    #[inline]
    pub fn progress(&mut self) -> bool {
        let mut moved = false;
        let mut index = 0;
        while let Some(&key) = self.transfers.get(index) {
            let (advanced, finished) = self.advance_transfer(key);
            moved |= advanced;
            match finished {
                true => drop(self.transfers.swap_remove(index)),
                false => index += 1,
            }
        }
        for _ in 0..self.inbound.len() {
            if !self.posted.awaits_any_source() {
                break;
            }
            let source = self.next_favoured();
            moved |= self.take_in_awaited(source);
        }
        index = 0;
        while let Some(source) = self.posted.named_source(index) {
            moved |= self.take_in_awaited(source);
            index += 1;
        }
        moved
    }

    pub(super) fn next_favoured(&mut self) -> Rank {
        self.favoured = if self.favoured + 1 == self.inbound.len() { 0 } else { self.favoured + 1 };
        Rank(self.favoured as u32)
    }

    #[inline]
    fn take_in_awaited(&mut self, source: Rank) -> bool {
        let mut taken = 0;
        while taken < BATCH && self.posted.awaits(source) && self.take_in(source) {
            taken += 1;
        }
        taken > 0
    }

    /// Matches or queues the next message from `source`. False if there is none.
    #[inline(always)]
    pub(in crate::endpoint) fn take_in(&mut self, source: Rank) -> bool {
        let inbound = &mut self.inbound[source.index()];
        let Some(message) = Logged::find(&mut inbound.reader, source, &mut inbound.cursor) else {
            return false;
        };
        inbound.cursor = message.first.end();
        match self.posted.find(&message.header.envelope) {
            Some(key) => {
                let State::Posted(pattern, posting) = self.receives[key].state else {
                    unreachable!("only posted receives are in the queues");
                };
                self.posted.remove(key);
                self.bind(key, &pattern, posting, message);
            }
            None => drop(self.pending.insert(message)),
        }
        true
    }

    #[inline(always)]
    pub(super) fn bind(
        &mut self,
        key: usize,
        pattern: &Pattern,
        posting: Posting,
        message: Logged,
    ) {
        if pattern.source.is_none() {
            self.matches.store(posting, Fate::Matched(message.header.envelope.peer));
            self.receives[key].record = Recorded::AsMatched;
        }
        self.start_transfer(key, message);
    }

    #[inline(always)]
    pub(super) fn start_transfer(&mut self, key: usize, message: Logged) {
        let Receive { buffer, state, abandoned, .. } = &mut self.receives[key];
        let Some(payload) = message.payload().filter(|_| !*abandoned) else {
            return self.start_arrival(key, message);
        };
        let reader = &mut self.inbound[message.header.envelope.peer.index()].reader;
        copy_whole(payload, message.header.size, reader, buffer);
        *state = State::Done(Completion::of(&message.header));
        self.acknowledge(&message.header);
        self.complete(&message.header, message.first.end());
    }

    #[inline(never)]
    fn start_arrival(&mut self, key: usize, message: Logged) {
        self.receives[key].state = State::Arriving(message, message.flits());
        self.acknowledge(&message.header);
        if !self.advance_transfer(key).1 {
            self.transfers.push(key);
        }
    }

    /// Copies what has arrived. Says whether there was any, and whether that was all.
    fn advance_transfer(&mut self, key: usize) -> (bool, bool) {
        let Receive { buffer, state, abandoned, .. } = &mut self.receives[key];
        let State::Arriving(message, flits) = state else { unreachable!("a transfer is arriving") };
        let before = flits.offset();
        copy_published(
            flits,
            &mut self.inbound[message.header.envelope.peer.index()].reader,
            buffer,
        );
        if !flits.is_complete() {
            return (flits.offset() > before, false);
        }
        let (message, flits) = (*message, *flits);
        *state = State::Done(Completion::of(&message.header));
        if *abandoned {
            self.receives.remove(key);
        }
        self.complete_flits(&message, &flits);
        (true, true)
    }
}
