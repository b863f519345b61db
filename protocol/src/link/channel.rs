//! An open connection: frames both ways. Its state is a few words, so that a daemon and its rank
//! can take turns to drive it.

use std::io;

use super::frame::Passage;
use super::outbox::{Outbox, Sent};
use super::{Inbox, Intake, Proven, Socket};
use crate::stream::StreamReader;
use crate::{Incarnation, Position, Rank};

/// For the buffer that short frames pass through. Copying this much again costs what a second read would.
pub const STAGING_BYTES: usize = 33 << 10;

/// The local end of every link: a rank and its host.
pub trait Station {
    /// Whether what has just been chosen for sending may leave the host.
    fn may_send(&self) -> bool;

    /// Before this position the rank needs nothing of what `peer` sent, if `peer` has to be told.
    fn consumed(&self, peer: Rank) -> Position;

    /// What an incarnation of `peer` has said that it consumed.
    fn handle_consumed(&self, peer: Rank, incarnation: Incarnation, position: Position);

    /// Flits were published in an inbox.
    fn handle_arrival(&self);
}

#[derive(Clone, Copy)]
pub struct Channel {
    peer: Rank,
    incarnation: Incarnation,
    outbox: Outbox,
    intake: Intake,
}

impl Channel {
    pub const WORDS: usize = 3 + 2 * Passage::WORDS;

    pub(super) fn new(Proven { peer, incarnation, received }: Proven) -> Channel {
        Channel { peer, incarnation, outbox: Outbox::new(received), intake: Intake::default() }
    }

    /// Has a frame sent even if there is nothing to say.
    pub(super) fn probe(&mut self) {
        self.outbox.next_report = Position::START;
    }

    /// Writes once at most. `received` is the tail of the peer's inbox here.
    pub fn send(
        &mut self,
        socket: &mut impl Socket,
        log: &mut impl StreamReader,
        received: Position,
        station: &impl Station,
    ) -> io::Result<Sent> {
        let consumed = station.consumed(self.peer).min(received);
        self.outbox.flush(socket, log, consumed, || station.may_send())
    }

    /// Reads once. True if any bytes came.
    pub fn receive(
        &mut self,
        socket: &mut impl Socket,
        inbox: &mut impl Inbox,
        staging: &mut [u8],
        station: &impl Station,
    ) -> io::Result<bool> {
        self.intake.receive(socket, inbox, staging, |frame| {
            station.handle_consumed(self.peer, self.incarnation, frame.consumed);
            if frame.size > 0 {
                station.handle_arrival();
            }
        })
    }

    /// Whether only a part of a frame has been received.
    pub fn is_within_frame(&self) -> bool {
        self.intake.0.passed > 0
    }

    pub fn to_words(&self) -> [u64; Channel::WORDS] {
        let far = u64::from(self.incarnation.0) << 32 | u64::from(self.peer.0);
        let mut words = [0; Channel::WORDS];
        let (marks, passages) = words.split_at_mut(3);
        marks.copy_from_slice(&[far, self.outbox.sent.0, self.outbox.next_report.0]);
        passages.copy_from_slice(
            [self.outbox.frame, self.intake.0].map(Passage::to_words).as_flattened(),
        );
        words
    }

    pub fn from_words([far, sent, next_report, passages @ ..]: [u64; Channel::WORDS]) -> Channel {
        let passage = |index: usize| Passage::from_words(passages.as_chunks().0[index]);
        let (sent, next_report) = (Position(sent), Position(next_report));
        Channel {
            peer: Rank(far as u32),
            incarnation: Incarnation((far >> 32) as u32),
            outbox: Outbox { sent, next_report, frame: passage(0) },
            intake: Intake(passage(1)),
        }
    }
}
