//! The words behind the protocol's ledger.

use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::{Position, Rank};

use crate::hosts::STREAMS;
use crate::machine::Machine;

/// One rank's marks for one stream.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Marks {
    live: Position,
    volatile: Position,
    pub durable: Option<Position>,
    pub prologue_end: Position,
    pub given_up: Position,
    pub announced: Position,
}

impl Machine {
    fn marks_of(&self, rank: Rank, stream: StreamId) -> Marks {
        self.marks.borrow().get(&(rank, stream)).copied().unwrap_or_default()
    }

    /// A write that changes nothing is skipped, so that unused streams take no room.
    pub fn mark(&self, rank: Rank, stream: StreamId, change: impl FnOnce(&mut Marks)) {
        let old = self.marks_of(rank, stream);
        let mut new = old;
        change(&mut new);
        if new != old && self.may_write() {
            self.marks.borrow_mut().insert((rank, stream), new);
        }
    }
}

impl Ledger for Machine {
    fn size(&self) -> u32 {
        self.ranks
    }

    fn incoming(&self, rank: Rank, source: Rank) -> (Rank, StreamId) {
        match self.share_a_host(rank, source) {
            true => (source, StreamId::To(rank)),
            false => (rank, StreamId::From(source)),
        }
    }

    fn live(&self, rank: Rank, source: Rank) -> Position {
        self.marks_of(rank, StreamId::From(source)).live
    }

    fn set_live(&self, rank: Rank, source: Rank, position: Position) {
        self.mark(rank, StreamId::From(source), |marks| marks.live = position);
    }

    fn volatile(&self, rank: Rank, stream: StreamId) -> Position {
        self.marks_of(rank, stream).volatile
    }

    fn set_volatile(&self, rank: Rank, stream: StreamId, position: Position) {
        self.mark(rank, stream, |marks| marks.volatile = position);
    }

    fn durable(&self, rank: Rank, stream: StreamId) -> Position {
        let held = self.marks_of(rank, stream).durable.unwrap_or(Position::END);
        let (sender, receiver) = match stream {
            StreamId::To(peer) => (rank, peer),
            StreamId::From(peer) => (peer, rank),
            _ => return held,
        };
        // Either end of a link may have to go back to the last line without the other.
        let is_exposed = self.map.may_fail.get() && !self.share_a_host(sender, receiver);
        if is_exposed { held.min(self.held_for_line(sender, receiver)) } else { held }
    }

    fn shipped(&self, rank: Rank, stream: StreamId) -> Position {
        let is_shipped = self.map.may_fail.get() && STREAMS.contains(&stream);
        if is_shipped { self.custody.kept((rank, stream)).at } else { Position::END }
    }

    fn prologue_end(&self, rank: Rank, stream: StreamId) -> Position {
        self.marks_of(rank, stream).prologue_end
    }

    fn is_recovering(&self, rank: Rank) -> bool {
        self.board(rank).recovering.get()
    }

    fn set_recovering(&self, rank: Rank) {
        self.board(rank).recovering.set(true);
    }

    fn given_up(&self, owner: Rank, stream: StreamId) -> Position {
        self.marks_of(owner, stream).given_up
    }

    fn announced(&self, owner: Rank, stream: StreamId) -> Position {
        self.marks_of(owner, stream).announced
    }
}
