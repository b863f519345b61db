//! Going on from a checkpoint. A new process replays its prologue, and then its endpoint jumps.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::receive::Inbound;
use super::send::Outbound;
use super::{Endpoint, Medium, Traffic};
use crate::determinant::{Matches, Outcomes};
use crate::matching::PendingMessages;
use crate::message::Logged;
use crate::stream::StreamId;
use crate::{Buffer, Context, Position, Posting, Rank, Sequence, Tag};

/// With its [`Lanes`], all the state of an endpoint that has no receive under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub sends: u64,
    next_posting: Posting,
    pub outcomes: Position,
    pub matches: Position,
    pub peers: Vec<PeerPlace>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeerPlace {
    next: Sequence,
    /// The end of what was sent to the peer.
    pub written: Position,
    /// Every message from the peer that starts before this was received, or is in `pending`.
    pub read: Position,
    pub(super) pending: Vec<Position>,
}

/// The next sequence in each background lane that is open. With no request active, those are the
/// lanes of persistent collectives.
pub type Lanes = Vec<(Context, Tag, Rank, Sequence)>;

impl PeerPlace {
    /// Where the first message from the peer starts that is still to be received.
    pub fn unreceived(&self) -> Position {
        self.pending.first().copied().unwrap_or(self.read)
    }

    /// What a line must hold of the stream to the peer, given the peer's own place for this rank.
    /// Messages in transit must be delivered again. Those that were received before their sender's
    /// checkpoint got to them must be recognised when they come again.
    pub fn between(&self, receiver: &PeerPlace) -> Range<Position> {
        self.written.min(receiver.unreceived())..self.written.max(receiver.read)
    }
}

impl Place {
    /// The position in each stream, with `incoming` choosing it for those from peers.
    pub fn positions(&self, incoming: fn(&PeerPlace) -> Position) -> Vec<(StreamId, Position)> {
        let peers = (0..).map(Rank).zip(&self.peers).flat_map(|(rank, peer)| {
            [(StreamId::To(rank), peer.written), (StreamId::From(rank), incoming(peer))]
        });
        [(StreamId::Outcomes, self.outcomes), (StreamId::Matches, self.matches)]
            .into_iter()
            .chain(peers)
            .collect()
    }
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    pub fn has_receives(&self) -> bool {
        !self.receives.is_empty()
    }

    /// `None` while a receive is under way, and until a replay has caught up.
    pub fn place(&mut self) -> Option<Place> {
        if self.has_receives() {
            return None;
        }
        self.recovery_point()?;
        self.take_in_passed();
        Some(self.place_now())
    }

    pub(super) fn place_now(&mut self) -> Place {
        let mut peers: Vec<_> = (self.outbound.iter().zip(&self.inbound))
            .map(|(outbound, inbound)| PeerPlace {
                next: outbound.next,
                written: outbound.tail(),
                read: inbound.cursor,
                pending: Vec::new(),
            })
            .collect();
        for message in self.pending.iter() {
            peers[message.header.envelope.peer.index()].pending.push(message.first.start);
        }
        peers.iter_mut().for_each(|peer| peer.pending.sort_unstable());
        let (outcomes, matches) = (self.outcomes.seal(), self.matches.tail());
        Place { sends: self.sends, next_posting: self.next_posting, outcomes, matches, peers }
    }

    pub fn lanes(&self) -> Lanes {
        let lanes = self.background.iter().flat_map(|(&(context, tag), peers)| {
            peers.iter().map(move |(&peer, &next)| (context, tag, peer, next))
        });
        lanes.collect()
    }

    /// Follows a [`Endpoint::jump`].
    pub fn restore_lanes(&mut self, lanes: Lanes) {
        for (context, tag, peer, next) in lanes {
            self.background.entry((context, tag)).or_default().insert(peer, next);
        }
    }

    /// Each is then at its stream's start, to be rewound.
    pub(super) fn reopen_determinants(&mut self) {
        let medium = &mut self.medium;
        self.outcomes =
            Outcomes::new(medium.reader(StreamId::Outcomes), medium.writer(StreamId::Outcomes));
        self.matches =
            Matches::new(medium.reader(StreamId::Matches), medium.writer(StreamId::Matches));
    }

    /// How far each stream has been used, at the end of a prologue. A rank that has lost its host
    /// gets there for the first time in the middle of a replay.
    pub fn prologue_ends(&mut self) -> Vec<(StreamId, Position)> {
        self.take_in_passed();
        let mut ends = vec![
            (StreamId::Outcomes, self.outcomes.position()),
            (StreamId::Matches, self.matches.tail()),
        ];
        for peer in Rank::all(self.ranks()) {
            ends.push((StreamId::To(peer), self.outbound[peer.index()].reached()));
            ends.push((StreamId::From(peer), self.inbound[peer.index()].cursor));
        }
        ends
    }

    /// Continues from `place`, and replays what was logged after it. No receive may be under way.
    pub fn jump(&mut self, place: &Place) {
        assert!(!self.has_receives() && place.peers.len() == self.inbound.len());
        self.reopen_determinants();
        self.outcomes.rewind(place.outcomes);
        self.matches.rewind(place.matches);
        (self.sends, self.next_posting, self.traffic) =
            (place.sends, place.next_posting, Traffic::default());
        self.pending = PendingMessages::default();

        for (rank, peer) in Rank::all(self.ranks()).zip(&place.peers) {
            let mut inbound = Inbound::new(self.medium.incoming(rank));
            inbound.cursor = peer.read;
            for mut start in peer.pending.iter().copied() {
                let message = Logged::find(&mut inbound.reader, rank, &mut start);
                self.pending
                    .insert(message.expect("a checkpoint's pending messages stay in the log"));
            }
            self.inbound[rank.index()] = inbound;
            self.publish_consumed(rank);

            let mut outbound = Outbound::new(self.medium.writer(StreamId::To(rank)));
            outbound.next = peer.next;
            self.outbound[rank.index()] = outbound;
            self.reopen_outbound(rank, peer.written);
        }
    }
}
