//! Channels: progress engines, brackets and streams. Each has a context of its own, and relays for
//! other ranks inside any call that makes progress.
//!
//! What a channel sends in a lane, and puts in an origin's queue, follows from the order within
//! lanes alone. So relaying logs nothing, and a replay may take packets in any other order, even an
//! answer before its question. The program sees timing only in which [`Step`] comes next, and that
//! is logged. The whole state is plain data, which a checkpoint can hold.

mod calls;
pub(crate) mod packet;
mod port;
pub(crate) mod queues;
mod steps;

use std::collections::BTreeMap;

pub use port::Address;
use port::{Plug, Port};
use serde::{Deserialize, Serialize};
pub use steps::{Goal, Step};
use undying_protocol::Buffer;
use undying_protocol::endpoint::{Endpoint, Medium};

use crate::aggregation::{Brackets, Stream};
pub use crate::aggregation::{Parcels, Routing};
use crate::rootless::Engine;
pub use crate::rootless::{Mail, Proposal};

/// A logged step names its channel in ten bits.
const MAX_CHANNELS: usize = 1 << 10;
/// A rank that polls in vain this often is taken to be waiting, even if it keeps sending.
const POLLS_BEFORE_FLUSH: u32 = 256;

/// Never zero, and never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChannelId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Engine,
    Brackets,
    Stream,
}

/// What to open. Every member must ask for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// With the radix of its trees, or `None` for the default.
    Engine(Option<usize>),
    Brackets(Routing),
    Stream(Routing),
}

/// Why a call did nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Argument(String),
    #[error("{0}")]
    Order(String),
}

pub type Result<T = ()> = std::result::Result<T, Refusal>;

#[derive(Clone, Serialize, Deserialize)]
enum Machine {
    Engine(Engine),
    Brackets(Brackets),
    Stream(Stream),
}

#[derive(Clone, Serialize, Deserialize)]
struct Channel {
    port: Port,
    machine: Machine,
    /// A logged step has shown that nothing more will come.
    is_drained: bool,
}

/// All of a rank's channels.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Channels {
    open: BTreeMap<ChannelId, Channel>,
    made: u32,
    /// `made` at the end of the prologue.
    early: u32,
    /// Present while some stream holds parcels back.
    backlog: Option<Backlog>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Backlog {
    empty_polls: u32,
    has_grown: bool,
}

impl Machine {
    fn sort(&self) -> Sort {
        match self {
            Machine::Engine(_) => Sort::Engine,
            Machine::Brackets(_) => Sort::Brackets,
            Machine::Stream(_) => Sort::Stream,
        }
    }
}

impl Sort {
    fn unknown(self) -> Refusal {
        let noun = match self {
            Sort::Engine => "an engine",
            Sort::Brackets => "a set of brackets",
            Sort::Stream => "a stream",
        };
        Refusal::Argument(format!("the handle is not that of {noun}, or it has been freed"))
    }
}

impl Channels {
    /// It sends nothing.
    pub fn open(&mut self, shape: Shape, address: Address) -> Result<ChannelId> {
        if self.open.len() == MAX_CHANNELS || self.made == i32::MAX as u32 {
            return Err(Refusal::Order(format!(
                "a rank may have {MAX_CHANNELS} engines, brackets and streams at once; free some"
            )));
        }
        let (rank, size) = (address.rank, address.members.len());
        let (sources, machine) = match shape {
            Shape::Engine(radix) => {
                let engine = Engine::new(rank, size, radix)?;
                (engine.sources(), Machine::Engine(engine))
            }
            Shape::Brackets(routing) => {
                let brackets = Brackets::new(rank, size, routing);
                (brackets.sources(), Machine::Brackets(brackets))
            }
            Shape::Stream(routing) => {
                let stream = Stream::new(rank, size, routing);
                (stream.sources(), Machine::Stream(stream))
            }
        };
        self.made += 1;
        let port = Port::new(address, sources);
        self.open.insert(ChannelId(self.made), Channel { port, machine, is_drained: false });
        Ok(ChannelId(self.made))
    }

    pub fn check(&self, id: ChannelId, sort: Sort) -> Result {
        let channel = self.open.get(&id).filter(|channel| channel.machine.sort() == sort);
        channel.map(drop).ok_or_else(|| sort.unknown())
    }

    pub fn ids(&self) -> impl Iterator<Item = ChannelId> {
        self.open.keys().copied()
    }

    /// Takes in and relays what has come. Says whether anything moved.
    #[inline]
    pub fn progress<M: Medium, B: Buffer>(&mut self, endpoint: &mut Endpoint<M, B>) -> bool {
        !self.open.is_empty() && self.relay(endpoint)
    }

    #[inline(never)]
    fn relay<M: Medium, B: Buffer>(&mut self, endpoint: &mut Endpoint<M, B>) -> bool {
        let mut moved = false;
        for Channel { port, machine, .. } in self.open.values_mut() {
            moved |= Plug { port, endpoint }.receive(|wire, head, body| match machine {
                Machine::Engine(engine) => engine.handle(wire, head, body),
                Machine::Brackets(brackets) => brackets.handle(wire, head, body),
                Machine::Stream(stream) => stream.handle(wire, head, body),
            });
        }
        moved
    }

    /// Flushes the streams. Whether a call waits depends on timing and bundles must not, so this
    /// comes at the start of every call that might.
    #[inline(always)]
    pub fn before_blocking<M: Medium, B: Buffer>(&mut self, endpoint: &mut Endpoint<M, B>) {
        if self.backlog.is_some() {
            self.flush_streams(endpoint);
        }
    }

    /// A rank that polls between sends is busy. One that only polls is waiting.
    #[inline]
    pub fn after_empty_poll<M: Medium, B: Buffer>(&mut self, endpoint: &mut Endpoint<M, B>) {
        let Some(backlog) = &mut self.backlog else { return };
        backlog.empty_polls += 1;
        if !std::mem::take(&mut backlog.has_grown) || backlog.empty_polls == POLLS_BEFORE_FLUSH {
            self.flush_streams(endpoint);
        }
    }

    #[inline(never)]
    fn flush_streams<M: Medium, B: Buffer>(&mut self, endpoint: &mut Endpoint<M, B>) {
        self.backlog = None;
        for Channel { port, machine, .. } in self.open.values_mut() {
            if let Machine::Stream(stream) = machine {
                stream.flush(&mut Plug { port, endpoint });
            }
        }
    }

    /// Says that this rank will send no more. [`Goal::Drained`] follows once all have said so.
    pub fn close<M: Medium, B: Buffer>(&mut self, endpoint: &mut Endpoint<M, B>, id: ChannelId) {
        let Some(Channel { port, machine, .. }) = self.open.get_mut(&id) else { return };
        let wire = &mut Plug { port, endpoint };
        match machine {
            Machine::Engine(engine) => engine.close(wire),
            Machine::Brackets(brackets) => brackets.close(wire),
            Machine::Stream(stream) => stream.close(wire),
        }
    }

    pub fn is_drained(&self, id: ChannelId) -> bool {
        self.open.get(&id).is_none_or(|channel| channel.is_drained)
    }

    /// Forgets a drained channel, and whatever has not been picked up from it.
    pub fn free(&mut self, id: ChannelId) {
        assert!(self.is_drained(id), "other ranks may still need this one to relay");
        self.open.remove(&id);
    }

    pub fn end_prologue(&mut self) {
        self.early = self.made;
    }

    /// Whether one is open that a process which goes on from a checkpoint would not have made.
    pub fn has_late_channel(&self) -> bool {
        self.ids().any(|id| id.0 > self.early)
    }

    /// Whether a checkpoint can do without this value.
    pub fn is_unused(&self) -> bool {
        self.made == 0
    }
}
