//! Communicators: a group, or two that face each other, with a message space of their own.

mod context;
mod counters;
mod derive;
mod inter;

use std::cell::{Cell, OnceCell, RefCell};

use undying_collectives::{Root, Team};
use undying_protocol::{Context, Rank, Tag};

pub(crate) use context::Repeats;
use context::{Lineage, Purpose};

use crate::Group;
use crate::collective::Tactics;
use crate::topology::{Neighborhood, Topology};

#[derive(Debug)]
pub struct Communicator {
    context: Context,
    local: Group,
    remote: Option<Group>,
    rank: usize,
    topology: Option<Topology>,
    neighborhood: OnceCell<Neighborhood>,
    /// How many collective calls have made communicators from this one. Equal on every member.
    children: Cell<u64>,
    /// The tag of the next nonblocking or persistent collective. Equal on every member.
    next_lane: Cell<i32>,
    subgroups: RefCell<Repeats>,
    partitioned_sends: RefCell<Repeats>,
    partitioned_receives: RefCell<Repeats>,
    pub(crate) tactics: RefCell<Tactics>,
}

impl Communicator {
    pub fn world(me: Rank, size: u32) -> Communicator {
        Communicator::new(Context::WORLD, Rank::all(size).collect(), None, me)
    }

    pub fn alone(me: Rank) -> Communicator {
        Communicator::new(Context::SELF, Group::from_iter([me]), None, me)
    }

    fn new(context: Context, local: Group, remote: Option<Group>, me: Rank) -> Communicator {
        Communicator {
            context,
            rank: local.place_of(me).expect("a rank makes only communicators that it is in"),
            local,
            remote,
            topology: None,
            neighborhood: OnceCell::new(),
            children: Cell::default(),
            next_lane: Cell::default(),
            subgroups: RefCell::default(),
            partitioned_sends: RefCell::default(),
            partitioned_receives: RefCell::default(),
            tactics: RefCell::default(),
        }
    }

    pub fn with_topology(self, topology: Topology) -> Communicator {
        Communicator { topology: Some(topology), ..self }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.local.size()
    }

    pub fn group(&self) -> &Group {
        &self.local
    }

    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.remote.as_ref()
    }

    /// The group that sources, destinations and roots are numbered in.
    #[inline]
    pub fn peers(&self) -> &Group {
        self.remote.as_ref().unwrap_or(&self.local)
    }

    /// How this rank sees a root that is one of its [peers](Communicator::peers).
    #[inline]
    pub fn root(&self, peer: usize) -> Root {
        if self.remote.is_none() && peer == self.rank { Root::Here } else { Root::Peer(peer) }
    }

    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_ref()
    }

    pub fn neighborhood(&self) -> Option<&Neighborhood> {
        let topology = self.topology.as_ref()?;
        Some(self.neighborhood.get_or_init(|| topology.neighborhood(self.rank)))
    }

    #[inline]
    pub(crate) fn context(&self) -> Context {
        self.context
    }

    #[inline]
    pub(crate) fn team(&self) -> Team {
        Team { rank: self.rank, size: self.size(), remote: self.remote.as_ref().map(Group::size) }
    }

    pub(crate) fn take_lane(&self) -> Tag {
        Tag(self.next_lane.replace(self.next_lane.get().wrapping_add(1) & i32::MAX))
    }

    /// A private space for the next partitioned send to `peer`, or receive from it. The two ends
    /// pair up in the order that they were set up, not the order that they are started.
    pub(crate) fn partitioned_context(&self, peer: usize, tag: Tag, sending: bool) -> Context {
        let (me, peer) = (self.me(), self.peers().members()[peer]);
        let (repeats, from, to) = if sending {
            (&self.partitioned_sends, me, peer)
        } else {
            (&self.partitioned_receives, peer, me)
        };
        let ends = Lineage::new(Purpose::Partitioned)
            .with(self.context.0)
            .with(from.0.into())
            .with(to.0.into());
        repeats.borrow_mut().next(ends.with(tag.0 as u64))
    }

    fn me(&self) -> Rank {
        self.local.members()[self.rank]
    }
}
