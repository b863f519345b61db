//! Cost: 2·α + 2·p·n·β, and p·α more at rank 0
//!
//! Traffic: p − 1 messages of n bytes, and p − 1 of p·n
//!
//! Rank 0 collects the blocks and hands all of them out. Each rank waits once, which is what counts
//! when ranks take turns on the cores.

use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allgather,
    name: "central",
    summary: "rank 0 collects and hands out: for small blocks when cores are short",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let (own, all) = (Area::Input.item(0), Area::Output.span(0, request.size));
    if request.rank == 0 {
        schedule.copy(own, Area::Output.item(0));
        request.others().for_each(|peer| schedule.receive(peer, Area::Output.item(peer)));
        schedule.multicast(request.others(), all);
    } else {
        schedule.send(0, own);
        schedule.receive(0, all);
    }
}
