//! What each rank needs of each stream, and the handshake between discarding and recovering.
//!
//! A discarder announces how far it means to go and then reads the needs again. The agent lowers
//! a dead rank's needs and then reads the announcements. One of the two sees the other.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Release, SeqCst};

use undying_protocol::control::Transport;
use undying_protocol::stream::StreamId;
use undying_protocol::trim::{self, Needs, RecoveryPoint, Retention};
use undying_protocol::{Position, Rank};

use crate::{Host, SEGMENT_BYTES, VolumeId};

impl Host {
    /// Before this position, the running rank needs nothing of what `source` sent it.
    pub fn consumed(&self, rank: Rank, source: Rank) -> &AtomicU64 {
        &self.row(self.rank_part(rank).start, 0)[StreamId::From(source).index()]
    }

    fn volatile(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
        &self.row(self.rank_part(rank).start, 1)[stream.index()]
    }

    /// Stored inverted, so that zero means that nothing durable is needed. The agent writes it.
    fn durable(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
        &self.row(self.rank_part(rank).start, 2)[stream.index()]
    }

    /// Keeps what any of `points` needs, for checkpoints that no line has stored yet.
    pub fn publish_durable<'p>(
        &self,
        rank: Rank,
        points: impl IntoIterator<Item = &'p RecoveryPoint>,
    ) {
        let mut earliest = vec![Position::END; self.layout.streams()];
        for &(stream, position) in points.into_iter().flat_map(|point| &point.needs) {
            earliest[stream.index()] = earliest[stream.index()].min(position);
        }
        for (stream, position) in StreamId::all(self.layout.ranks).zip(earliest) {
            self.durable(rank, stream).store(!position.0, SeqCst);
        }
        self.trim_epoch().fetch_add(1, SeqCst);
    }

    /// How far the rank had got in a stream when its prologue ended.
    pub fn prologue_end(&self, rank: Rank, stream: StreamId) -> Position {
        Position(self.row(self.rank_part(rank).start, 3)[stream.index()].load(SeqCst))
    }

    /// Keeps the streams up to `ends` for good.
    pub fn publish_prologue(&self, rank: Rank, ends: &[(StreamId, Position)]) {
        for &(stream, end) in ends {
            self.row(self.rank_part(rank).start, 3)[stream.index()].store(end.0, SeqCst);
        }
        self.board(rank).prologue_ended.store(true, SeqCst);
    }

    /// The part of a stream before this belongs to a prologue, and is never discarded.
    pub fn kept_for_prologue(&self, owner: Rank, stream: StreamId) -> Position {
        let ends = Host::users(owner, stream).map(|(rank, name)| self.prologue_end(rank, name));
        ends.max().unwrap_or(Position::START)
    }

    /// Every segment before this position is in the spill file, unless it was dropped.
    pub(crate) fn spilled(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
        &self.row(self.daemon_part(rank).start, 0)[stream.index()]
    }

    /// For lack of room, recovery points get nothing of the stream before this position.
    pub(crate) fn waived(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
        &self.row(self.daemon_part(rank).start, 1)[stream.index()]
    }

    /// Before this position the spill file may no longer hold the stream.
    pub(crate) fn dropped(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
        &self.row(self.daemon_part(rank).start, 2)[stream.index()]
    }

    /// Grows whenever something may have become reusable.
    pub(crate) fn trim_epoch(&self) -> &AtomicU64 {
        self.at(self.layout.common().start)
    }

    /// Whose stream it is that `rank` reads the messages of `source` from, and which.
    pub fn incoming(&self, rank: Rank, source: Rank) -> (Rank, StreamId) {
        match self.settings.transport {
            Transport::Tcp if source != rank => (rank, StreamId::From(source)),
            _ => (source, StreamId::To(rank)),
        }
    }

    pub(crate) fn needs(&self, rank: Rank, stream: StreamId) -> Needs {
        let volatile = Position(self.volatile(rank, stream).load(SeqCst));
        let live = match stream {
            StreamId::From(source) => Position(self.consumed(rank, source).load(SeqCst)),
            _ if self.board(rank).recovering.load(SeqCst) => volatile,
            _ => Position::END,
        };
        Needs { live, volatile, durable: Position(!self.durable(rank, stream).load(SeqCst)) }
    }

    /// The ranks that use a stream, each with its own name for it.
    pub(crate) fn users(owner: Rank, stream: StreamId) -> impl Iterator<Item = (Rank, StreamId)> {
        let receiver = match stream {
            StreamId::To(peer) => Some((peer, StreamId::From(owner))),
            _ => None,
        };
        [(owner, stream)].into_iter().chain(receiver)
    }

    pub(crate) fn floor_for(
        &self,
        owner: Rank,
        stream: StreamId,
        retention: Retention,
    ) -> Position {
        trim::floor(
            Host::users(owner, stream).map(|(rank, name)| self.needs(rank, name)),
            retention,
        )
    }

    /// The position before which a stream may be discarded now.
    pub(crate) fn floor(&self, owner: Rank, stream: StreamId) -> Position {
        let waived = Position(self.waived(owner, stream).load(SeqCst));
        let given_up = waived.min(self.floor_for(owner, stream, Retention::Waived));
        self.floor_for(owner, stream, Retention::Protected).max(given_up)
    }

    /// Whether the segment that stops at `end` may be discarded. If so, `announcement` says that it was.
    pub(crate) fn discard(
        &self,
        owner: Rank,
        stream: StreamId,
        end: Position,
        announcement: &AtomicU64,
    ) -> bool {
        if self.floor(owner, stream) < end
            || end < self.kept_for_prologue(owner, stream).plus(SEGMENT_BYTES)
        {
            return false;
        }
        announcement.fetch_max(end.0, SeqCst);
        self.floor(owner, stream) >= end
    }

    /// Lets go of what only an older snapshot needed. The new one must be parked already.
    pub fn publish_snapshot(&self, rank: Rank, point: &RecoveryPoint) {
        for &(stream, position) in &point.needs {
            self.volatile(rank, stream).store(position.0, Release);
        }
        self.trim_epoch().fetch_add(1, SeqCst);
    }

    /// Holds the log for a dead rank's replay from its snapshot. False if part of it is gone.
    pub fn hold_for_snapshot(&self, rank: Rank) -> bool {
        self.board(rank).recovering.store(true, SeqCst);
        for source in self.ranks() {
            let position = self.volatile(rank, StreamId::From(source)).load(SeqCst);
            self.consumed(rank, source).store(position, SeqCst);
        }
        StreamId::all(self.layout.ranks).all(|name| {
            let (owner, stream) = match name {
                StreamId::From(source) => self.incoming(rank, source),
                _ => (rank, name),
            };
            let discarded = self.volume(owner, VolumeId::of(stream)).discarded(stream).load(SeqCst);
            let gone = discarded.max(self.dropped(owner, stream).load(SeqCst));
            gone <= self.volatile(rank, name).load(SeqCst)
        })
    }

    /// Holds the log for a dead rank's replay from `point`. False if part of it is gone.
    pub fn hold_for(&self, rank: Rank, point: &RecoveryPoint) -> bool {
        for &(stream, position) in &point.needs {
            self.volatile(rank, stream).store(position.0, SeqCst);
        }
        self.hold_for_snapshot(rank)
    }

    /// Holds the log for a dead rank's replay from `main`. False if part of it is gone.
    pub fn hold_for_start(&self, rank: Rank) -> bool {
        let needs = StreamId::all(self.layout.ranks).map(|stream| (stream, Position::START));
        self.hold_for(rank, &RecoveryPoint { needs: needs.collect() })
    }
}
