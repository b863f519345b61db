//! Cost: ⌈log₂ p⌉·α + (p − 1)·n·β
//!
//! Traffic: p·(p − 1)·n bytes
//!
//! Each rank holds a run of blocks that starts at its own, and doubles it every round. Blocks go
//! straight to their final places, so a run that wraps around travels as two messages.

use super::doublings;
use crate::{Area, Op, Request, Schedule, Span, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allgather,
    name: "bruck",
    summary: "each rank doubles what it holds: few messages",
    plan,
};

fn plan(schedule: &mut Schedule, &Request { rank, size, .. }: &Request) {
    schedule.copy(Area::Input.item(0), Area::Output.item(rank));
    for held in doublings(size) {
        let blocks = held.min(size - held);
        let (ahead, behind) = ((rank + held) % size, (rank + size - held) % size);
        wrapped(rank, blocks, size).for_each(|span| schedule.send(behind, span));
        wrapped(ahead, blocks, size).for_each(|span| schedule.receive(ahead, span));
    }
}

fn wrapped(start: usize, len: usize, size: usize) -> impl Iterator<Item = Span> {
    let head = len.min(size - start);
    [Area::Output.span(start, head), Area::Output.span(0, len - head)]
        .into_iter()
        .filter(|span| span.len > 0)
}
