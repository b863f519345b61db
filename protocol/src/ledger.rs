//! What each rank needs of each stream, and the handshake between discarding and recovering.
//!
//! A discarder announces how far it means to go and then reads the needs again. The agent lowers
//! a dead rank's needs and then reads the announcements. One of the two sees the other.

use crate::ladder::Situation;
use crate::stream::StreamId;
use crate::trim::{self, Needs, RecoveryPoint, Retention};
use crate::{Position, Rank};

/// The ranks that use a stream, each with its own name for it.
pub fn users(owner: Rank, stream: StreamId) -> impl Iterator<Item = (Rank, StreamId)> {
    let receiver = match stream {
        StreamId::To(peer) => Some((peer, StreamId::From(owner))),
        _ => None,
    };
    [(owner, stream)].into_iter().chain(receiver)
}

/// The words in which a job keeps these marks. Every access is sequentially consistent.
pub trait Ledger {
    fn size(&self) -> u32;

    /// Whose stream it is that `rank` reads the messages of `source` from, and which.
    fn incoming(&self, rank: Rank, source: Rank) -> (Rank, StreamId);

    /// Before this position, the running rank needs nothing of what `source` sent it.
    fn live(&self, rank: Rank, source: Rank) -> Position;
    fn set_live(&self, rank: Rank, source: Rank, position: Position);

    /// What the rank's snapshot needs.
    fn volatile(&self, rank: Rank, stream: StreamId) -> Position;
    fn set_volatile(&self, rank: Rank, stream: StreamId, position: Position);

    fn durable(&self, rank: Rank, stream: StreamId) -> Position;

    /// Before this position a stream has been copied where it must be: determinants out of the host,
    /// and everything into a recording. No lack of room waives that.
    fn shipped(&self, _rank: Rank, _stream: StreamId) -> Position {
        Position::END
    }

    /// How far the rank had got in a stream when its prologue ended.
    fn prologue_end(&self, rank: Rank, stream: StreamId) -> Position;

    fn is_recovering(&self, rank: Rank) -> bool;
    fn set_recovering(&self, rank: Rank);

    /// For lack of room, recovery points get nothing of the stream before this position.
    fn given_up(&self, owner: Rank, stream: StreamId) -> Position;

    /// The furthest that any discarder has announced.
    fn announced(&self, owner: Rank, stream: StreamId) -> Position;

    fn needs(&self, rank: Rank, stream: StreamId) -> Needs {
        let volatile = self.volatile(rank, stream);
        let live = match stream {
            StreamId::From(source) => self.live(rank, source),
            _ if self.is_recovering(rank) => volatile,
            _ => Position::END,
        };
        Needs {
            live: live.min(self.shipped(rank, stream)),
            volatile,
            durable: self.durable(rank, stream),
        }
    }

    fn floor_for(&self, owner: Rank, stream: StreamId, retention: Retention) -> Position {
        trim::floor(users(owner, stream).map(|(rank, name)| self.needs(rank, name)), retention)
    }

    /// The position before which a stream may be discarded now.
    fn floor(&self, owner: Rank, stream: StreamId) -> Position {
        let given_up = self.given_up(owner, stream);
        let waived = given_up.min(self.floor_for(owner, stream, Retention::Waived));
        self.floor_for(owner, stream, Retention::Protected).max(waived)
    }

    /// The part of a stream before this belongs to a prologue, and is never discarded.
    fn kept_for_prologue(&self, owner: Rank, stream: StreamId) -> Position {
        let ends = users(owner, stream).map(|(rank, name)| self.prologue_end(rank, name));
        ends.max().unwrap_or(Position::START)
    }

    /// Whether the stream may be discarded up to `end`. If so, `announce` has been called.
    fn discard(
        &self,
        owner: Rank,
        stream: StreamId,
        end: Position,
        announce: impl FnOnce(),
    ) -> bool {
        if self.floor(owner, stream) < end {
            return false;
        }
        announce();
        self.floor(owner, stream) >= end
    }

    /// Keeps the log for `point` instead of the one before. A snapshot must be parked already.
    fn set_recovery_point(&self, rank: Rank, point: &RecoveryPoint) {
        for &(stream, position) in &point.needs {
            self.set_volatile(rank, stream, position);
        }
    }

    /// Holds the log for a dead rank's replay from its snapshot. False if part of it is gone.
    fn hold_for_snapshot(&self, rank: Rank) -> bool {
        self.set_recovering(rank);
        for source in Rank::all(self.size()) {
            self.set_live(rank, source, self.volatile(rank, StreamId::From(source)));
        }
        StreamId::all(self.size()).all(|name| {
            let (owner, stream) = match name {
                StreamId::From(source) => self.incoming(rank, source),
                _ => (rank, name),
            };
            self.announced(owner, stream) <= self.volatile(rank, name)
        })
    }

    /// Holds the log for a dead rank's replay from `point`. False if part of it is gone.
    fn hold_for(&self, rank: Rank, point: &RecoveryPoint) -> bool {
        self.set_recovery_point(rank, point);
        self.hold_for_snapshot(rank)
    }

    /// Holds the log for a dead rank's replay from `main`. False if part of it is gone.
    fn hold_for_start(&self, rank: Rank) -> bool {
        let needs = StreamId::all(self.size()).map(|stream| (stream, Position::START));
        self.hold_for(rank, &RecoveryPoint { needs: needs.collect() })
    }

    /// Holds the log for the best of a dead rank's recovery points that it still reaches back to.
    fn hold_for_best(
        &self,
        rank: Rank,
        has_snapshot: bool,
        checkpoint: Option<RecoveryPoint>,
        may_start: bool,
    ) -> Situation {
        // Each hold replaces the one before it, so a rung is tried only if those above it fail.
        let snapshot_usable = has_snapshot && self.hold_for_snapshot(rank);
        let checkpoint_usable =
            !snapshot_usable && checkpoint.is_some_and(|point| self.hold_for(rank, &point));
        let start_usable =
            !snapshot_usable && !checkpoint_usable && may_start && self.hold_for_start(rank);
        Situation { snapshot_usable, checkpoint_usable, start_usable, ..Situation::default() }
    }
}
