//! Cost: (p − 1)·(α + n·β)
//!
//! Traffic: p·(p − 1) messages of n bytes
//!
//! In round k, the ranks whose numbers add up to k modulo p swap their blocks. A block is read while
//! it is still in the cache, and no rank runs more than one block ahead of its partner.

use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Alltoall,
    name: "pairwise",
    summary: "ranks swap blocks two by two: for large blocks",
    plan,
};

fn plan(schedule: &mut Schedule, &Request { rank, size, .. }: &Request) {
    for peer in (0..size).map(|round| (round + size - rank) % size).filter(|&peer| peer != rank) {
        schedule.send(peer, Area::Input.item(peer));
        schedule.receive(peer, Area::Output.item(peer));
    }
    schedule.copy(Area::Input.item(rank), Area::Output.item(rank));
}
