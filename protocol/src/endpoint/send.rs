//! Sending: every message is appended to the log once, and never waits for its receiver.

use super::regenerate::Regeneration;
use super::{Endpoint, Medium, Ticket};
use crate::message::{Header, Lane, Logged, append_flit, append_parcel};
use crate::stream::{StreamReader, StreamWriter};
use crate::{Buffer, Class, Context, Envelope, Pattern, Payload, Position, Rank, Sequence, Tag};

#[derive(Clone)]
pub(super) struct Outbound<R, W> {
    pub(super) writer: W,
    /// The next sequence of the program lane.
    pub(super) next: Sequence,
    /// Present while the stream holds messages that this incarnation has not sent again.
    pub(super) regeneration: Option<Box<Regeneration<R>>>,
}

impl<R: StreamReader, W: StreamWriter> Outbound<R, W> {
    pub(super) fn new(writer: W) -> Self {
        Outbound { writer, next: Sequence(0), regeneration: None }
    }

    pub(super) fn tail(&self) -> Position {
        self.writer.tail()
    }

    /// The end of what this incarnation has sent or regenerated, in program order.
    pub(super) fn reached(&self) -> Position {
        self.regeneration.as_ref().map_or(self.tail(), |regeneration| regeneration.reached())
    }

    pub(super) fn is_regenerating(&self) -> bool {
        self.regeneration.is_some()
    }
}

fn take_next(counter: &mut Sequence) -> Sequence {
    std::mem::replace(counter, Sequence(counter.0 + 1))
}

pub(super) fn receipt(peer: Rank, sequence: Sequence) -> Envelope {
    Envelope { peer, context: Context(sequence.0), tag: Tag(0), class: Class::Receipt }
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// Sends a message. The payload may be reused as soon as this returns.
    #[inline(always)]
    pub fn send(&mut self, envelope: Envelope, payload: &(impl Payload + ?Sized)) {
        self.send_as(envelope, false, payload);
    }

    /// Sends a point-to-point message. The ticket is done once a receive has matched it.
    pub fn send_synchronous(
        &mut self,
        envelope: Envelope,
        payload: &(impl Payload + ?Sized),
    ) -> Ticket
    where
        B: Default,
    {
        let sequence = self.send_as(envelope, true, payload);
        self.post(Pattern::exactly(&receipt(envelope.peer, sequence)), B::default())
    }

    /// The writer of the messages to `peer`, for a medium that gets it ready between them.
    #[inline]
    pub fn writer_to(&mut self, peer: Rank) -> &mut M::Writer {
        &mut self.outbound[peer.index()].writer
    }

    /// Forgets the lanes of a nonblocking collective that has sent its last message.
    pub fn close_lanes(&mut self, context: Context, tag: Tag) {
        self.background.remove(&(context, tag));
    }

    #[inline(always)]
    fn send_as(
        &mut self,
        envelope: Envelope,
        synchronous: bool,
        payload: &(impl Payload + ?Sized),
    ) -> Sequence {
        let header = self.next_header(envelope, synchronous, payload);
        if self.outbound[envelope.peer.index()].is_regenerating() {
            self.regenerate(&header, payload);
        } else if self.check_is_new(&header) {
            self.append(&header, payload);
        }
        self.count_sent(envelope);
        header.sequence
    }

    #[inline(always)]
    pub(super) fn next_header(
        &mut self,
        envelope: Envelope,
        synchronous: bool,
        payload: &(impl Payload + ?Sized),
    ) -> Header {
        let sequence = match envelope.lane() {
            Lane::Program => take_next(&mut self.outbound[envelope.peer.index()].next),
            Lane::Background(context, tag) => {
                let lanes = self.background.entry((context, tag)).or_default();
                take_next(lanes.entry(envelope.peer).or_default())
            }
            Lane::Receipt(_) => Sequence(0),
        };
        Header { envelope, sequence, synchronous, size: payload.size(), label: payload.label() }
    }

    #[inline(always)]
    pub(super) fn count_sent(&mut self, envelope: Envelope) {
        if envelope.lane() == Lane::Program {
            self.sends += 1;
            self.medium.sent(self.sends);
        }
    }

    /// Publishes a message's first flit, and returns how much of the payload went with it.
    #[inline(always)]
    pub(super) fn begin(&mut self, header: &Header, payload: &(impl Payload + ?Sized)) -> usize {
        let peer = header.envelope.peer;
        if let Some(parcel) = self.medium.parcel_for(peer) {
            append_parcel(&mut self.outbound[peer.index()].writer, &parcel);
        }
        self.medium.sending(header);
        header.append(&mut self.outbound[peer.index()].writer, payload)
    }

    #[inline(always)]
    pub(super) fn append(&mut self, header: &Header, payload: &(impl Payload + ?Sized)) {
        let (peer, written) = (header.envelope.peer, self.begin(header, payload));
        if written == header.size {
            self.medium.published(peer);
        } else {
            self.append_rest(peer, payload, written, None);
        }
    }

    pub(super) fn append_rest(
        &mut self,
        peer: Rank,
        payload: &(impl Payload + ?Sized),
        from: usize,
        resumes: Option<&Logged>,
    ) {
        let mut offset = from;
        while offset < payload.size() {
            let writer = &mut self.outbound[peer.index()].writer;
            offset += append_flit(writer, payload, offset, resumes);
            match offset < payload.size() {
                true => self.medium.published_part(peer, writer.tail()),
                false => self.medium.published(peer),
            }
        }
    }
}
