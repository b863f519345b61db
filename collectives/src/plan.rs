//! What a collective is asked to do, and which strategy does it.

use crate::strategies::{direct, neighbor_direct, reduce_direct, scan_doubling};
use crate::{Op, Request, Schedule, Strategy, Uneven};

/// Who takes part, as one rank sees it.
#[derive(Clone, Copy, Debug)]
pub struct Team {
    pub rank: usize,
    pub size: usize,
    /// On an intercommunicator, the size of the other team. Every peer is then one of its ranks.
    pub remote: Option<usize>,
}

impl Team {
    pub fn peers(self) -> usize {
        self.remote.unwrap_or(self.size)
    }

    pub(crate) fn is_self(self, peer: usize) -> bool {
        self.remote.is_none() && peer == self.rank
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    Here,
    Peer(usize),
    /// Another rank of this team, on an intercommunicator: there is nothing to do.
    Teammate,
}

/// What a reduction's operation allows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Combining {
    pub commutative: bool,
    /// Every combine must come after the last message, so that the driver can choose its moment.
    pub deferred: bool,
    /// The driver can combine a message as it reads it.
    pub streams: bool,
    /// `Input` and `Output` are the same memory.
    pub in_place: bool,
}

/// One edge of a topology, and the block that travels on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbor {
    pub peer: usize,
    pub block: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective<'a> {
    Barrier,
    /// The data is `Output`, at the root too.
    Bcast {
        root: Root,
    },
    Gather {
        root: Root,
    },
    Scatter {
        root: Root,
    },
    /// Only if `Output`'s blocks are `uniform` may a span hold more than one.
    Allgather {
        uniform: bool,
    },
    Alltoall,
    Reduce {
        root: Root,
        len: usize,
    },
    Allreduce {
        len: usize,
    },
    /// `lens` has each teammate's share of the result.
    ReduceScatter {
        lens: &'a [usize],
    },
    Scan {
        len: usize,
    },
    Exscan {
        len: usize,
    },
    /// Parallel edges pair up in the order given.
    NeighborAllgather {
        sources: &'a [Neighbor],
        destinations: &'a [Neighbor],
    },
    NeighborAlltoall {
        sources: &'a [Neighbor],
        destinations: &'a [Neighbor],
    },
}

impl Collective<'_> {
    /// The operation whose strategies can carry this out. The other calls have one way each.
    #[inline]
    pub fn op(self, team: Team, combining: Combining) -> Option<Op> {
        match self {
            _ if team.remote.is_some() || combining.deferred => None,
            Collective::Allreduce { .. } => Some(Op::Allreduce),
            Collective::Bcast { .. } => Some(Op::Bcast),
            Collective::Alltoall => Some(Op::Alltoall),
            Collective::Allgather { uniform: true } => Some(Op::Allgather),
            Collective::Reduce { .. } => Some(Op::Reduce),
            Collective::Barrier => Some(Op::Barrier),
            _ => None,
        }
    }
}

/// All that one rank's schedule follows from.
#[derive(Clone, Copy, Debug)]
pub struct Brief<'a> {
    pub team: Team,
    pub collective: Collective<'a>,
    pub combining: Combining,
    /// The size of a broadcast.
    pub bytes: usize,
    /// As in [`Request`].
    pub homes: &'a [u32],
    pub uneven: Option<Uneven<'a>>,
}

impl Schedule {
    /// Replaces the steps, reusing their memory. There is a `strategy` if [`Collective::op`] says so.
    #[doc(hidden)]
    pub fn plan(&mut self, brief: Brief, strategy: Option<&Strategy>) {
        let Brief { team, collective, combining, bytes, homes, uneven } = brief;
        self.begin(combining.streams && !combining.deferred, combining.in_place);
        let Some(strategy) = strategy else { return self.plan_only_way(brief) };
        let (root, len) = match collective {
            Collective::Bcast { root } => (root, bytes),
            Collective::Reduce { root, len } => (root, len),
            Collective::Allreduce { len } => (Root::Peer(0), len),
            _ => (Root::Peer(0), 0),
        };
        let Team { rank, size, .. } = team;
        let root = if let Root::Peer(peer) = root { peer } else { rank };
        let commutative = combining.commutative;
        (strategy.plan)(self, &Request { rank, size, root, len, commutative, homes, uneven });
    }

    fn plan_only_way(&mut self, Brief { team, collective, combining, bytes, .. }: Brief) {
        use Collective::*;

        let relays = team.remote.is_none() && !combining.deferred;
        match collective {
            Barrier => direct::barrier(self, team),
            Bcast { root } => direct::bcast(self, team, root, bytes),
            Gather { root } => direct::gather(self, team, root),
            Scatter { root } => direct::scatter(self, team, root),
            Allgather { .. } => direct::allgather(self, team),
            Alltoall => direct::alltoall(self, team),
            Reduce { root, len } => reduce_direct::reduce(self, team, root, len),
            Allreduce { len } => reduce_direct::allreduce(self, team, len),
            ReduceScatter { lens } => reduce_direct::reduce_scatter(self, team, lens, relays),
            Scan { len } if relays => scan_doubling::inclusive(self, team, len),
            Scan { len } => reduce_direct::scan(self, team, len, team.rank + 1),
            Exscan { len } if relays => scan_doubling::exclusive(self, team, len),
            Exscan { len } => reduce_direct::scan(self, team, len, team.rank),
            NeighborAllgather { sources, destinations } => {
                neighbor_direct::plan(self, sources, destinations, |_| 0)
            }
            NeighborAlltoall { sources, destinations } => {
                neighbor_direct::plan(self, sources, destinations, |edge| edge.block)
            }
        }
    }
}
