//! One strategy per file, each opening with its cost.

mod allgather_bruck;
mod allgather_central;
mod allreduce_direct;
mod allreduce_halving;
mod allreduce_host_aware;
mod allreduce_recursive_doubling;
mod allreduce_ring;
mod alltoall_bruck;
mod alltoall_central;
mod alltoall_mesh;
mod alltoall_pairwise;
mod barrier_dissemination;
mod barrier_host_aware;
mod bcast_binomial;
mod bcast_host_aware;
mod bcast_log_once;
mod bcast_pipelined;
pub(crate) mod direct;
mod hosts;
pub(crate) mod neighbor_direct;
mod reduce_binomial;
pub(crate) mod reduce_direct;
mod reduce_flat;
mod relay;
pub(crate) mod scan_doubling;

use crate::Strategy;

/// A stored job relies on what each of these sends, and on which comes first for its operation.
pub(crate) static BUILT_IN: [Strategy; 22] = [
    allreduce_recursive_doubling::STRATEGY,
    allreduce_halving::STRATEGY,
    allreduce_ring::STRATEGY,
    allreduce_host_aware::STRATEGY,
    allreduce_direct::STRATEGY,
    bcast_binomial::STRATEGY,
    bcast_pipelined::STRATEGY,
    bcast_log_once::STRATEGY,
    bcast_host_aware::STRATEGY,
    direct::ALLTOALL,
    alltoall_pairwise::STRATEGY,
    alltoall_bruck::STRATEGY,
    alltoall_mesh::STRATEGY,
    alltoall_central::STRATEGY,
    allgather_bruck::STRATEGY,
    direct::ALLGATHER,
    allgather_central::STRATEGY,
    reduce_binomial::STRATEGY,
    reduce_flat::STRATEGY,
    barrier_dissemination::STRATEGY,
    barrier_host_aware::STRATEGY,
    direct::BARRIER,
];

/// The powers of two below `limit`, smallest first.
fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|round| 1 << round)
}

/// A place in a binomial tree of `size` places with place 0 at its top: its parent, which is its number
/// without the lowest set bit, and its children, nearest first.
fn binomial(place: usize, size: usize) -> (Option<usize>, impl DoubleEndedIterator<Item = usize>) {
    let subtree = if place == 0 { size } else { 1 << place.trailing_zeros() };
    let children = doublings(subtree.min(size - place)).map(move |distance| place + distance);
    (place.checked_sub(subtree), children)
}
