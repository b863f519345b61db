//! The words that hold what each rank needs of each stream. The rules are those of [`Ledger`].

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use undying_protocol::ledger::{self, Ledger};
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

use crate::volume::start_of;
use crate::{Host, SEGMENT_BYTES, VolumeId};

impl Host {
    /// Before this position, the running rank needs nothing of what `source` sent it.
    pub fn consumed(&self, rank: Rank, source: Rank) -> &AtomicU64 {
        &self.row(self.rank_part(rank).start, 0)[StreamId::From(source).index()]
    }

    fn volatile_word(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
        &self.row(self.rank_part(rank).start, 1)[stream.index()]
    }

    /// Stored inverted, so that zero means that nothing durable is needed. The agent writes it.
    fn durable_word(&self, rank: Rank, stream: StreamId) -> &AtomicU64 {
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
            self.durable_word(rank, stream).store(!position.0, SeqCst);
        }
        self.trim_epoch().fetch_add(1, SeqCst);
    }

    /// Keeps the streams up to `ends` for good.
    pub fn publish_prologue(&self, rank: Rank, ends: &[(StreamId, Position)]) {
        for &(stream, end) in ends {
            self.row(self.rank_part(rank).start, 3)[stream.index()].store(end.0, SeqCst);
        }
        self.board(rank).prologue_ended.store(true, SeqCst);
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

    /// Whether the segment that stops at `end` may be discarded. If so, `announcement` says so.
    pub(crate) fn discard_announcing(
        &self,
        owner: Rank,
        stream: StreamId,
        end: Position,
        announcement: &AtomicU64,
    ) -> bool {
        end >= self.kept_for_prologue(owner, stream).plus(SEGMENT_BYTES)
            && self.discard(owner, stream, end, || _ = announcement.fetch_max(end.0, SeqCst))
    }

    /// Asks each rank whose snapshot holds back much of a volume for a newer one. Ranks go by their own
    /// traffic, and each of many receivers sees only a little of its sender's.
    pub(crate) fn ask_for_snapshots(&self, owner: Rank, id: VolumeId) {
        let tail = |stream| start_of(self.volume(owner, id).opened(stream).load(Acquire));
        let streams = StreamId::all(self.layout.ranks).filter(|&it| VolumeId::of(it) == id);
        let is_long = |&it: &StreamId| tail(it) > self.floor(owner, it).plus(2 * SEGMENT_BYTES);
        let long: Vec<_> = streams.filter(is_long).collect();
        for &stream in &long {
            for (rank, name) in ledger::users(owner, stream) {
                let needs = self.needs(rank, name);
                let held = needs.live.min(tail(stream)).0.saturating_sub(needs.volatile.0);
                if held > self.settings.log_memory / (2 * long.len() as u64) {
                    self.signals(rank).snapshot_wanted.store(true, Relaxed);
                    self.signals(rank).messages.ring();
                }
            }
        }
    }

    /// Lets go of what only an older snapshot needed. The new one must be parked already.
    pub fn publish_snapshot(&self, rank: Rank, point: &RecoveryPoint) {
        self.set_recovery_point(rank, point);
        self.trim_epoch().fetch_add(1, SeqCst);
    }
}

impl Ledger for Host {
    fn size(&self) -> u32 {
        self.layout.ranks
    }

    fn incoming(&self, rank: Rank, source: Rank) -> (Rank, StreamId) {
        match self.reads_in_place(rank, source) {
            true => (source, StreamId::To(rank)),
            false => (rank, StreamId::From(source)),
        }
    }

    fn live(&self, rank: Rank, source: Rank) -> Position {
        (self.reported_by_current(rank, source))
            .unwrap_or_else(|| Position(self.consumed(rank, source).load(SeqCst)))
    }

    fn set_live(&self, rank: Rank, source: Rank, position: Position) {
        self.consumed(rank, source).store(position.0, SeqCst);
        self.forget_report(rank, source);
    }

    fn volatile(&self, rank: Rank, stream: StreamId) -> Position {
        // A rank on another host replays from its own inbox.
        match self.holds_log_of(rank) {
            true => Position(self.volatile_word(rank, stream).load(SeqCst)),
            false => Position::END,
        }
    }

    fn set_volatile(&self, rank: Rank, stream: StreamId, position: Position) {
        self.volatile_word(rank, stream).store(position.0, SeqCst);
    }

    fn durable(&self, rank: Rank, stream: StreamId) -> Position {
        if !self.holds_log_of(rank) {
            return Position::END;
        }
        Position(!self.durable_word(rank, stream).load(SeqCst))
    }

    fn shipped(&self, rank: Rank, stream: StreamId) -> Position {
        let kept = self.custody(rank, stream).map_or(Position::END, |custody| custody.kept().at);
        kept.min(self.unrecorded(rank, stream))
    }

    fn prologue_end(&self, rank: Rank, stream: StreamId) -> Position {
        Position(self.row(self.rank_part(rank).start, 3)[stream.index()].load(SeqCst))
    }

    fn is_recovering(&self, rank: Rank) -> bool {
        self.board(rank).recovering.load(SeqCst)
    }

    fn set_recovering(&self, rank: Rank) {
        self.board(rank).recovering.store(true, SeqCst);
    }

    fn given_up(&self, owner: Rank, stream: StreamId) -> Position {
        Position(self.waived(owner, stream).load(SeqCst))
    }

    fn announced(&self, owner: Rank, stream: StreamId) -> Position {
        let discarded = self.volume(owner, VolumeId::of(stream)).discarded(stream).load(SeqCst);
        Position(discarded.max(self.dropped(owner, stream).load(SeqCst)))
    }
}
