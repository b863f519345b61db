//! One strategy per file, each opening with its cost.

pub(crate) mod allgather_bruck;
pub(crate) mod allreduce_recursive_doubling;
pub(crate) mod barrier_dissemination;
pub(crate) mod bcast_binomial;
pub(crate) mod direct;
pub(crate) mod neighbor_direct;
pub(crate) mod reduce_binomial;
pub(crate) mod reduce_direct;
pub(crate) mod scan_doubling;

/// The powers of two below `limit`, smallest first.
fn doublings(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().trailing_zeros()).map(|round| 1 << round)
}
