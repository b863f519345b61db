//! A rank's end of all its channels. The same code runs a first life and a replay: a replay only
//! finds its inputs already in the streams, and its outputs already written.

mod decision;
mod intake;
mod jump;
mod multicast;
mod receive;
mod regenerate;
mod send;
mod transplant;

use rustc_hash::FxHashMap;
use slab::Slab;

pub use self::decision::{Decision, Want};
pub use self::intake::{Intake, Taken};
pub use self::jump::{Lanes, PeerPlace, Place};
pub use self::multicast::SHARED_BYTES;
pub use self::receive::{Completion, Direct, Ticket};
use self::receive::{Inbound, Receive};
use self::send::Outbound;
use crate::determinant::{Matches, Outcomes};
use crate::matching::{PendingMessages, PostedReceives};
use crate::message::Header;
use crate::stream::{StreamId, StreamReader, StreamWriter};
use crate::trim::RecoveryPoint;
use crate::{Buffer, Context, Divergence, Position, Posting, Rank, Sequence, Tag};

/// Fills the first slice from the second, which is as long.
pub type BulkCopy = fn(&mut [u8], &[u8]);

/// What an endpoint runs on: shared memory in a job, plain vectors in a test.
pub trait Medium {
    type Reader: StreamReader;
    type Writer: StreamWriter;

    /// The messages that `source` sends to this rank.
    fn incoming(&mut self, source: Rank) -> Self::Reader;

    fn reader(&mut self, stream: StreamId) -> Self::Reader;

    /// A writer at the stream's start, to be reopened before use.
    fn writer(&mut self, stream: StreamId) -> Self::Writer;

    /// The determinants that must go ahead of a new message to `peer`, encoded.
    fn parcel_for(&mut self, _peer: Rank) -> Option<Vec<u8>> {
        None
    }

    /// Whether the job may go on without this host, and all that its inboxes hold.
    fn may_lose_host(&self) -> bool {
        false
    }

    /// Ranks may have changed hosts, this one included, since the medium last looked.
    fn forget_routes(&mut self) {}

    /// How a payload of several flits is best copied into a stream.
    fn bulk_copy(&self) -> BulkCopy {
        <[u8]>::copy_from_slice
    }

    /// A new message is about to be published.
    fn sending(&mut self, _: &Header) {}

    /// A message has reached its buffer.
    fn received(&mut self, _: &Header) {}

    /// A flit for `peer` was published.
    fn published(&mut self, peer: Rank);

    /// The same, for a flit that the next of its message follows at once. It ends at `tail`.
    #[inline]
    fn published_part(&mut self, peer: Rank, _tail: Position) {
        self.published(peer);
    }

    /// How many program-ordered messages some incarnation is known to have sent.
    fn logged_sends(&self) -> u64;

    /// This incarnation has sent or regenerated its `count`th program-ordered message.
    fn sent(&mut self, count: u64);

    /// This incarnation needs nothing from `source` before `position`.
    fn consumed(&mut self, source: Rank, position: Position);

    /// Whether the process still replays inputs of its own, and so can have no new message.
    fn process_is_replaying(&self) -> bool;

    /// Whether only the prologue is being replayed, to be followed by a jump.
    fn is_before_jump(&self) -> bool {
        false
    }

    /// False while the rank catches up with a line, which holds only the messages in transit.
    fn holds_every_message(&self) -> bool;

    /// If this returns, the endpoint carries on with what was logged.
    fn diverged(&mut self, divergence: Divergence);
}

/// How much an incarnation has done since its recovery point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub received: u64,
    pub received_bytes: u64,
    pub regenerated: u64,
}

#[derive(Clone)]
pub struct Endpoint<M: Medium, B> {
    pub medium: M,
    pub outcomes: Outcomes<M::Reader, M::Writer>,
    matches: Matches<M::Reader, M::Writer>,
    traffic: Traffic,

    outbound: Vec<Outbound<M::Reader, M::Writer>>,
    /// The next sequence towards each peer, for each nonblocking collective under way.
    background: FxHashMap<(Context, Tag), FxHashMap<Rank, Sequence>>,
    /// Program-ordered messages sent, and how many of them earlier incarnations had sent.
    sends: u64,
    logged_sends: u64,

    inbound: Vec<Inbound<M::Reader>>,
    pending: PendingMessages,
    posted: PostedReceives,
    receives: Slab<Receive<B>>,
    /// Receives that are matched, and whose payload is still arriving.
    transfers: Vec<usize>,
    next_posting: Posting,
    /// The source that wildcards try first. It rotates, so that no sender starves.
    favoured: usize,
}

impl<M: Medium, B: Buffer> Endpoint<M, B> {
    /// An endpoint at the start of the program, ready to replay whatever the streams hold.
    pub fn new(mut medium: M, ranks: u32) -> Self {
        let outbound =
            Rank::all(ranks).map(|peer| Outbound::new(medium.writer(StreamId::To(peer))));
        let outbound = outbound.collect();
        let mut endpoint = Endpoint {
            outcomes: Outcomes::new(
                medium.reader(StreamId::Outcomes),
                medium.writer(StreamId::Outcomes),
            ),
            matches: Matches::new(
                medium.reader(StreamId::Matches),
                medium.writer(StreamId::Matches),
            ),
            traffic: Traffic::default(),
            outbound,
            background: FxHashMap::default(),
            sends: 0,
            logged_sends: 0,
            inbound: Rank::all(ranks).map(|source| Inbound::new(medium.incoming(source))).collect(),
            pending: PendingMessages::default(),
            posted: PostedReceives::new(ranks),
            receives: Slab::new(),
            transfers: Vec::new(),
            next_posting: Posting(0),
            favoured: 0,
            medium,
        };
        endpoint.rewind();
        endpoint
    }

    pub fn ranks(&self) -> u32 {
        self.inbound.len() as u32
    }

    /// Makes a copy that was taken at a recovery point replay what was logged since.
    pub fn rewind(&mut self) {
        self.reroute();
        let tails = self.tails();
        self.rewind_to(tails);
    }

    /// How far the outcomes, the matches and the messages to each peer are written.
    fn tails(&mut self) -> (Position, Position, Vec<Position>) {
        (
            self.outcomes.seal(),
            self.matches.tail(),
            self.outbound.iter().map(Outbound::tail).collect(),
        )
    }

    fn rewind_to(&mut self, (outcomes, matches, written): (Position, Position, Vec<Position>)) {
        self.traffic = Traffic::default();
        self.logged_sends = self.medium.logged_sends();
        self.outcomes.rewind(outcomes);
        self.matches.rewind(matches);
        self.rebind_posted();
        for peer in Rank::all(self.ranks()) {
            self.reopen_outbound(peer, written[peer.index()]);
            self.publish_consumed(peer);
        }
    }

    /// Reads each peer's messages from where they now arrive. Their positions stay the same.
    pub fn reroute(&mut self) {
        self.medium.forget_routes();
        for (source, inbound) in (0..).map(Rank).zip(&mut self.inbound) {
            inbound.reader = self.medium.incoming(source);
        }
    }

    /// Whether an earlier incarnation is known to have got further than this one.
    #[inline]
    pub fn is_replaying(&self) -> bool {
        self.sends < self.logged_sends || self.outcomes.is_replaying()
    }

    /// Whether the rank's next step must be one that the log holds, with no wait before it.
    #[inline]
    pub fn is_bound_by_log(&self) -> bool {
        (self.is_replaying() || self.medium.process_is_replaying())
            && self.medium.holds_every_message()
    }

    /// How many program-ordered messages this incarnation has sent or regenerated.
    pub fn sends(&self) -> u64 {
        self.sends
    }

    /// Whether a recovery is over, so that the log need no longer be held for it.
    pub fn has_caught_up(&self) -> bool {
        !self.has_log_ahead() && !self.medium.process_is_replaying()
    }

    fn has_log_ahead(&self) -> bool {
        self.is_replaying() || self.matches.has_unclaimed() || self.is_regenerating()
    }

    fn is_regenerating(&self) -> bool {
        self.outbound.iter().any(Outbound::is_regenerating)
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    /// What a copy of this endpoint would need of each stream. `None` until replay has caught up.
    pub fn recovery_point(&mut self) -> Option<RecoveryPoint> {
        if self.has_log_ahead() {
            return None;
        }
        let mut needs = vec![
            (StreamId::Outcomes, self.outcomes.seal()),
            (StreamId::Matches, self.matches.tail()),
        ];
        for peer in Rank::all(self.ranks()) {
            needs.push((StreamId::To(peer), self.outbound[peer.index()].tail()));
            needs.push((StreamId::From(peer), self.oldest_needed(peer)));
        }
        Some(RecoveryPoint { needs })
    }
}
