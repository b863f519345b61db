//! Cost: ⌈log₂ p⌉·(α + n·β + n·γ), plus α + n·β if the operation does not commute
//!
//! A subtree is a run of consecutive ranks, counted from the top of the tree. An operation that does
//! not commute needs rank 0 at the top, which then hands the result to the root.

use super::doublings;
use crate::partial::Partial;
use crate::{Area, Schedule, Team};

pub(crate) fn plan(
    schedule: &mut Schedule,
    Team { rank, size, .. }: Team,
    root: usize,
    len: usize,
    commutative: bool,
) {
    let top = if commutative { root } else { 0 };
    let place = (rank + size - top) % size;
    let subtree = if place == 0 { size } else { 1 << place.trailing_zeros() };
    let result = Area::Output.span(0, len);
    let mut partial = Partial::new(len, if rank == root { Area::Output } else { Area::Scratch(1) });

    for distance in doublings(subtree.min(size - place)) {
        partial.append(schedule, (rank + distance) % size);
    }
    if rank != top {
        schedule.send((rank + size - subtree) % size, partial.value);
        if rank == root {
            schedule.receive(top, result);
        }
    } else if rank == root {
        schedule.copy(partial.value, result);
    } else {
        schedule.send(root, partial.value);
    }
}
