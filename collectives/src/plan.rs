//! What a collective is asked to do, and which strategy does it.

use crate::schedule::{Area, Schedule};
use crate::strategies::{
    allgather_bruck, allreduce_recursive_doubling, barrier_dissemination, bcast_binomial, direct,
    neighbor_direct, reduce_binomial, reduce_direct, scan_doubling,
};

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
#[derive(Clone, Copy, Debug, Default)]
pub struct Combining {
    pub commutative: bool,
    /// Every combine must come after the last message, so that the driver can choose its moment.
    pub deferred: bool,
}

/// One edge of a topology, and the block that travels on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbor {
    pub peer: usize,
    pub block: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum Collective<'a> {
    Barrier,
    /// The data is the one block of `Output`, at the root too.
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

impl Schedule {
    /// Replaces the steps with `team.rank`'s share of `collective`, reusing their memory.
    pub fn plan(&mut self, team: Team, collective: Collective, combining: Combining) {
        use Collective::*;

        self.clear();
        let intra = team.remote.is_none();
        let relays = intra && !combining.deferred;
        let root_rank = |root| if let Root::Peer(peer) = root { peer } else { team.rank };
        match collective {
            Barrier if intra => barrier_dissemination::plan(self, team),
            Barrier => direct::barrier(self, team),
            Bcast { root } if intra => bcast_binomial::plan(self, team, root_rank(root)),
            Bcast { root } => direct::bcast(self, team, root),
            Gather { root } => direct::gather(self, team, root),
            Scatter { root } => direct::scatter(self, team, root),
            Allgather { uniform: true } if intra => allgather_bruck::plan(self, team),
            Allgather { .. } => direct::exchange(self, team, |_| Area::Input.item(0)),
            Alltoall => direct::exchange(self, team, |peer| Area::Input.item(peer)),
            Reduce { root, len } if relays => {
                reduce_binomial::plan(self, team, root_rank(root), len, combining.commutative)
            }
            Reduce { root, len } => reduce_direct::reduce(self, team, root, len),
            Allreduce { len } if relays => allreduce_recursive_doubling::plan(self, team, len),
            Allreduce { len } => reduce_direct::allreduce(self, team, len),
            ReduceScatter { lens } => reduce_direct::reduce_scatter(self, team, lens),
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
