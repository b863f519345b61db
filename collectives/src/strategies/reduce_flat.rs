//! Cost: α + n·β at each rank, and (p − 1)·(α + n·γ) at the root
//!
//! Traffic: p − 1 messages of n bytes
//!
//! The root reduces straight out of the other ranks' logs, so none of those ever waits. The bits are
//! those of an allreduce.

use crate::partial::fold;
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Reduce,
    name: "flat",
    summary: "the root reads every rank's log: no other rank waits",
    plan,
};

fn plan(schedule: &mut Schedule, &Request { rank, size, root, len, .. }: &Request) {
    match rank == root {
        true => fold(schedule, &(0..size).collect::<Vec<_>>(), rank, Area::Output.span(0, len)),
        false => schedule.send(root, Area::Input.span(0, len)),
    }
}
