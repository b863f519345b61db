//! Cost: α + n·β at each rank, and (p − 1)·(α + n·γ) at the root
//!
//! Traffic: p − 1 messages of n bytes
//!
//! The root reduces straight out of the other ranks' logs, so none of those ever waits. The bits are
//! those of the binomial tree.

use crate::partial::fold;
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Reduce,
    name: "flat",
    summary: "the root reads every rank's log: no other rank waits",
    plan,
};

fn plan(schedule: &mut Schedule, &Request { rank, size, root, len, commutative, .. }: &Request) {
    if rank != root {
        return schedule.send(root, Area::Input.span(0, len));
    }
    let top = if commutative { root } else { 0 };
    let members: Vec<_> = (top..size).chain(0..top).collect();
    let result = Area::Output.span(0, len);
    fold(schedule, &members, rank, result, |run| run.start + run.len().next_power_of_two() / 2);
}
