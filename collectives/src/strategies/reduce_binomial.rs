//! Cost: ⌈log₂ p⌉·(α + n·β + n·γ), plus α + n·β if the operation does not commute
//!
//! Traffic: p − 1 messages of n bytes, and one more in that case unless the root is rank 0
//!
//! A subtree is a run of consecutive ranks, counted from the top of the tree. An operation that does
//! not commute needs rank 0 at the top, which then hands the result to the root.

use super::binomial;
use crate::partial::Partial;
use crate::{Area, Op, Request, Schedule, Side, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Reduce,
    name: "binomial",
    summary: "a tree in which the ranks share the work",
    plan,
};

fn plan(schedule: &mut Schedule, &Request { rank, size, root, len, commutative, .. }: &Request) {
    let top = if commutative { root } else { 0 };
    let (parent, children) = binomial((rank + size - top) % size, size);
    let children: Vec<_> = children.map(|child| (child + top) % size).collect();
    let result = Area::Output.span(0, len);
    let home = if rank == root { Area::Output } else { Area::Scratch(1) };
    let mut partial = Partial::new(Area::Input.span(0, len), home, children.len());

    children.into_iter().for_each(|child| partial.merge(schedule, child, Side::Right));
    if let Some(parent) = parent {
        schedule.send((parent + top) % size, partial.value);
        if rank == root {
            schedule.receive(top, result);
        }
    } else if rank == root {
        schedule.copy(partial.value, result);
    } else {
        schedule.send(root, partial.value);
    }
}
