//! An endpoint's view of the simulated machine.

use std::collections::BTreeMap;
use std::rc::Rc;

use undying_protocol::endpoint::Medium;
use undying_protocol::ledger::Ledger;
use undying_protocol::stream::StreamId;
use undying_protocol::{Buffer, Divergence, Position, Rank};

use crate::hosts::Delivered;
use crate::machine::{Actor, Machine};
use crate::streams::{Reader, Writer};

pub type Endpoint = undying_protocol::endpoint::Endpoint<Simulated, Received>;

/// A buffer that takes a message of any size.
#[derive(Clone, Default)]
pub struct Received(pub Vec<u8>);

impl Buffer for Received {
    fn capacity(&self) -> usize {
        usize::MAX
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self.0.resize(offset, 0);
        self.0.extend_from_slice(bytes);
    }
}

#[derive(Clone)]
pub struct Simulated {
    pub machine: Rc<Machine>,
    pub rank: Rank,
    /// Only the prologue is being replayed.
    pub before_jump: bool,
    /// The determinants that it has carried to each peer.
    pub delivered: BTreeMap<Rank, Delivered>,
}

impl Simulated {
    pub fn new(machine: &Rc<Machine>, rank: Rank, before_jump: bool) -> Simulated {
        Simulated { machine: machine.clone(), rank, before_jump, delivered: BTreeMap::new() }
    }

    /// A reader of what this rank knows as `name`.
    fn read(&self, name: StreamId, (owner, stream): (Rank, StreamId)) -> Reader {
        let prologue = self.before_jump.then(|| self.machine.prologue_end(self.rank, name));
        Reader::new(&self.machine, owner, stream).up_to(prologue.unwrap_or(Position::END))
    }
}

impl Medium for Simulated {
    type Reader = Reader;
    type Writer = Writer;

    fn incoming(&mut self, source: Rank) -> Reader {
        self.read(StreamId::From(source), self.machine.incoming(self.rank, source))
            .for_receiver((source != self.rank).then_some(self.rank))
    }

    fn reader(&mut self, stream: StreamId) -> Reader {
        self.read(stream, (self.rank, stream))
    }

    fn writer(&mut self, stream: StreamId) -> Writer {
        Writer::new(&self.machine, self.rank, stream)
    }

    fn parcel_for(&mut self, peer: Rank) -> Option<Vec<u8>> {
        self.carry_to(peer)
    }

    fn published(&mut self, peer: Rank) {
        if self.machine.may_write() {
            let in_place = self.machine.share_a_host(self.rank, peer);
            self.machine.ring(if in_place { Actor::Rank(peer) } else { Actor::Daemon(self.rank) });
        }
    }

    fn logged_sends(&self) -> u64 {
        self.machine.board(self.rank).sends.get()
    }

    fn sent(&mut self, count: u64) {
        if count > self.logged_sends() && self.machine.may_write() {
            self.machine.board(self.rank).sends.set(count);
        }
    }

    fn consumed(&mut self, source: Rank, position: Position) {
        self.machine.set_live(self.rank, source, position);
    }

    fn process_is_replaying(&self) -> bool {
        self.before_jump
    }

    fn may_lose_host(&self) -> bool {
        self.machine.map.may_fail.get()
    }

    fn is_before_jump(&self) -> bool {
        self.before_jump
    }

    fn holds_every_message(&self) -> bool {
        self.before_jump || !self.machine.board(self.rank).from_line.get()
    }

    fn diverged(&mut self, divergence: Divergence) {
        self.machine.violate(format!("rank {} {divergence}", self.rank));
    }
}
