//! Cost: 2·(α + p·n·β), and 2·p·(α + p·n·β) at rank 0
//!
//! Traffic: 2·(p − 1) messages of p·n bytes
//!
//! Rank 0 collects every block, and sorts them by destination. Each rank waits once and reads one
//! stream, which is what counts when ranks take turns on the cores.

use super::relay::relay;
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Alltoall,
    name: "central",
    summary: "rank 0 collects, sorts and hands out: for tiny blocks when cores are short",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let Request { rank, size, .. } = *request;
    let blocks = Area::Scratch(0).span(0, size);
    let from = |source: usize| Area::Scratch(1).span(source * size, size);
    let route = |schedule: &mut Schedule| {
        // This rank's block for itself is not relayed, but it has a place among those that are.
        schedule.clear(blocks.area.item(rank));
        if rank != 0 {
            schedule.send(0, blocks);
            return schedule.receive(0, blocks);
        }
        schedule.copy(blocks, from(0));
        request.others().for_each(|peer| schedule.receive(peer, from(peer)));
        for peer in request.others().chain([0]) {
            for source in 0..size {
                schedule
                    .copy(Area::Scratch(1).item(source * size + peer), blocks.area.item(source));
            }
            if peer != 0 {
                schedule.send(peer, blocks);
            }
        }
    };
    relay(schedule, request, |peer| peer, |peer| peer, route);
}
