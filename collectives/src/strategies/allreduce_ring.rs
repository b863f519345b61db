//! Cost: 2·(p − 1)·α + (2·β + γ)·n·(p − 1)/p, and twice that if the operation does not commute
//!
//! Traffic: 2·(p − 1)·n bytes, in 2·p·(p − 1) messages
//!
//! Each of p pieces goes round the ring once to be reduced, and once more to be shared. A rank talks
//! only to its two neighbours. Each piece starts at a rank of its own, so it associates as no other
//! strategy does; if the operation does not commute, all start at rank 0.

use crate::{Area, Op, Request, Schedule, Side, Span, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allreduce,
    name: "ring",
    summary: "pieces go round a ring: least traffic on any one link, for large vectors",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let Request { rank, size, len, commutative, .. } = *request;
    let piece = |index: usize| Area::Output.span(0, len).piece(index % size, size);
    if size == 1 {
        schedule.copy(Area::Input.span(0, len), piece(0));
    } else if commutative {
        (0..2 * size - 1)
            .for_each(|hop| visit(schedule, request, piece(rank + 2 * size - hop), hop));
    } else {
        for hop in (rank..2 * size - 1).step_by(size) {
            (0..size).for_each(|index| visit(schedule, request, piece(index), hop));
        }
    }
}

/// What a rank does with a piece that reaches it after `hop` hops.
fn visit(schedule: &mut Schedule, &Request { rank, size, .. }: &Request, piece: Span, hop: usize) {
    let (own, previous) = (piece.within(Area::Input), (rank + size - 1) % size);
    match hop {
        0 => {}
        _ if hop < size => schedule.merge(previous, Side::Left, own, piece),
        _ => schedule.receive(previous, piece),
    }
    if hop < 2 * size - 2 {
        schedule.send((rank + 1) % size, if hop == 0 { own } else { piece });
    }
}
