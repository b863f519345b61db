//! Graph topologies, whole and distributed.

use undying_runtime::collective::alltoall_words;
use undying_runtime::topology::{Adjacency, Topology, WeightedEdge};
use undying_runtime::{Communicator, Result, ensure, error};

use super::cartesian::{give_topology, mapped_rank};
use crate::abi::*;
use crate::arguments::{self, Array, Handle, Pointer, natural};
use crate::call::Call;

pub fn topo_test(call: &mut Call, comm: Handle, status: Pointer<i32>) -> Result {
    status.give(match call.communicator(comm)?.topology() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    })
}

fn read_ranks(ranks: Array<i32>, len: usize, size: usize) -> Result<Vec<usize>> {
    arguments::ranks(ranks.first(len)?.iter(), size, ranks.name)
}

fn read_graph(
    parent: &Communicator,
    nnodes: i32,
    index: Array<i32>,
    edges: Array<i32>,
) -> Result<Vec<Vec<usize>>> {
    let nodes = natural(nnodes, "nnodes")?;
    ensure!(
        nodes <= parent.size(),
        Arg,
        "nnodes is {nodes}, but the communicator has {} ranks",
        parent.size()
    );
    let bounds = [vec![0], index.read(nodes)?].concat();
    ensure!(bounds.is_sorted(), Arg, "index must not decrease or be negative");
    let edges = read_ranks(edges, bounds[nodes] as usize, nodes)?;
    Ok(bounds
        .windows(2)
        .map(|bounds| edges[bounds[0] as usize..bounds[1] as usize].to_vec())
        .collect())
}

fn graph(call: &Call, comm: Handle) -> Result<&[Vec<usize>]> {
    match call.communicator(comm)?.topology() {
        Some(Topology::Graph(graph)) => Ok(graph),
        _ => Err(error!(Topology, "comm has no graph topology")),
    }
}

fn neighbors(call: &Call, comm: Handle, rank: i32) -> Result<&[usize]> {
    let graph = graph(call, comm)?;
    Ok(&graph[arguments::rank(rank, graph.len(), "rank")?])
}

pub fn graph_create(
    call: &mut Call,
    comm: Handle,
    nnodes: i32,
    index: Array<i32>,
    edges: Array<i32>,
    _reorder: i32,
    out: Pointer<i32>,
) -> Result {
    let graph = read_graph(call.intracommunicator(comm)?, nnodes, index, edges)?;
    give_topology(call, comm, 0..graph.len(), Topology::Graph(graph), out)
}

pub fn graph_map(
    call: &mut Call,
    comm: Handle,
    nnodes: i32,
    index: Array<i32>,
    edges: Array<i32>,
    rank: Pointer<i32>,
) -> Result {
    let parent = call.intracommunicator(comm)?;
    rank.give(mapped_rank(parent, read_graph(parent, nnodes, index, edges)?.len()))
}

pub fn graphdims_get(
    call: &mut Call,
    comm: Handle,
    nnodes: Pointer<i32>,
    nedges: Pointer<i32>,
) -> Result {
    let graph = graph(call, comm)?;
    nnodes.set(graph.len() as i32);
    nedges.give(graph.iter().map(|neighbors| neighbors.len() as i32).sum())
}

pub fn graph_get(
    call: &mut Call,
    comm: Handle,
    maxindex: i32,
    maxedges: i32,
    index: Array<i32>,
    edges: Array<i32>,
) -> Result {
    let graph = graph(call, comm)?;
    let mut end = 0;
    let ends = graph.iter().map(|neighbors| {
        end += neighbors.len() as i32;
        end
    });
    index.fill(natural(maxindex, "maxindex")?, ends)?;
    edges.fill(natural(maxedges, "maxedges")?, graph.concat().into_iter().map(|rank| rank as i32))
}

pub fn graph_neighbors_count(
    call: &mut Call,
    comm: Handle,
    rank: i32,
    count: Pointer<i32>,
) -> Result {
    count.give(neighbors(call, comm, rank)?.len() as i32)
}

pub fn graph_neighbors(
    call: &mut Call,
    comm: Handle,
    rank: i32,
    room: i32,
    out: Array<i32>,
) -> Result {
    out.fill(
        natural(room, "maxneighbors")?,
        neighbors(call, comm, rank)?.iter().map(|&rank| rank as i32),
    )
}

fn read_edges(
    peers: Array<i32>,
    weights: Array<i32>,
    len: usize,
    size: usize,
) -> Result<Vec<WeightedEdge>> {
    let values = if is_unweighted(weights.raw) { vec![1; len] } else { weights.read(len)? };
    ensure!(values.iter().all(|&weight| weight >= 0), Arg, "{} has a negative entry", weights.name);
    Ok(read_ranks(peers, len, size)?
        .into_iter()
        .zip(values)
        .map(|(peer, weight)| WeightedEdge { peer, weight })
        .collect())
}

pub fn dist_graph_create_adjacent(
    call: &mut Call,
    comm: Handle,
    indegree: i32,
    sources: Array<i32>,
    source_weights: Array<i32>,
    outdegree: i32,
    destinations: Array<i32>,
    destination_weights: Array<i32>,
    _info: Handle,
    _reorder: i32,
    out: Pointer<i32>,
) -> Result {
    let size = call.intracommunicator(comm)?.size();
    let adjacency = Adjacency {
        sources: read_edges(sources, source_weights, natural(indegree, "indegree")?, size)?,
        destinations: read_edges(
            destinations,
            destination_weights,
            natural(outdegree, "outdegree")?,
            size,
        )?,
        weighted: !is_unweighted(source_weights.raw) || !is_unweighted(destination_weights.raw),
    };
    give_topology(call, comm, 0..size, Topology::Distributed(adjacency), out)
}

/// Any rank may name any edge, so each edge is sent to both of its ends.
pub fn dist_graph_create(
    call: &mut Call,
    comm: Handle,
    n: i32,
    sources: Array<i32>,
    degrees: Array<i32>,
    destinations: Array<i32>,
    weights: Array<i32>,
    _info: Handle,
    _reorder: i32,
    out: Pointer<i32>,
) -> Result {
    const INCOMING: i64 = 0;
    const OUTGOING: i64 = 1;
    let parent = call.intracommunicator(comm)?.clone();
    let (n, size) = (natural(n, "n")?, parent.size());
    let mut starts = Vec::new();
    for (source, degree) in read_ranks(sources, n, size)?.into_iter().zip(degrees.read(n)?) {
        starts.resize(starts.len() + natural(degree, "an entry of degrees")?, source);
    }
    let mut lists = vec![Vec::new(); size];
    for (&source, WeightedEdge { peer, weight }) in
        starts.iter().zip(read_edges(destinations, weights, starts.len(), size)?)
    {
        lists[source].extend([OUTGOING, peer as i64, weight.into()]);
        lists[peer].extend([INCOMING, source as i64, weight.into()]);
    }
    let mine = alltoall_words(&mut call.guard, &parent, &lists)?;
    let edges = |direction| {
        let records = mine.chunks(3).filter(|record| record[0] == direction);
        records
            .map(|record| WeightedEdge { peer: record[1] as usize, weight: record[2] as i32 })
            .collect()
    };
    let adjacency = Adjacency {
        sources: edges(INCOMING),
        destinations: edges(OUTGOING),
        weighted: !is_unweighted(weights.raw),
    };
    give_topology(call, comm, 0..size, Topology::Distributed(adjacency), out)
}

fn adjacency(call: &Call, comm: Handle) -> Result<&Adjacency> {
    match call.communicator(comm)?.topology() {
        Some(Topology::Distributed(adjacency)) => Ok(adjacency),
        _ => Err(error!(Topology, "comm has no distributed graph topology")),
    }
}

pub fn dist_graph_neighbors_count(
    call: &mut Call,
    comm: Handle,
    indegree: Pointer<i32>,
    outdegree: Pointer<i32>,
    weighted: Pointer<i32>,
) -> Result {
    let adjacency = adjacency(call, comm)?;
    indegree.set(adjacency.sources.len() as i32);
    outdegree.set(adjacency.destinations.len() as i32);
    weighted.give(adjacency.weighted.into())
}

pub fn dist_graph_neighbors(
    call: &mut Call,
    comm: Handle,
    maxindegree: i32,
    sources: Array<i32>,
    source_weights: Array<i32>,
    maxoutdegree: i32,
    destinations: Array<i32>,
    destination_weights: Array<i32>,
) -> Result {
    let adjacency = adjacency(call, comm)?;
    let store = |edges: &[WeightedEdge], room: usize, peers: Array<i32>, weights: Array<i32>| {
        if adjacency.weighted && !is_unweighted(weights.raw) {
            weights.fill(room, edges.iter().map(|edge| edge.weight))?;
        }
        peers.fill(room, edges.iter().map(|edge| edge.peer as i32))
    };
    store(&adjacency.sources, natural(maxindegree, "maxindegree")?, sources, source_weights)?;
    store(
        &adjacency.destinations,
        natural(maxoutdegree, "maxoutdegree")?,
        destinations,
        destination_weights,
    )
}
