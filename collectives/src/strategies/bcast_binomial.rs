//! Cost: ⌈log₂ p⌉·(α + n·β)
//!
//! Traffic: p − 1 messages of n bytes
//!
//! Every rank that has the data passes it on, to the largest part of the tree first.

use super::binomial;
use crate::{Area, Op, Request, Schedule, Span, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Bcast,
    name: "binomial",
    summary: "a tree in which every holder passes the data on: for small messages",
    plan: |schedule, &Request { rank, size, root, len, .. }| {
        among(schedule, (rank, root), size, |place| place, Area::Output.span(0, len))
    },
};

/// A broadcast among `size` places, of which this rank has `own`.
pub(super) fn among(
    schedule: &mut Schedule,
    (own, root): (usize, usize),
    size: usize,
    rank_at: impl Fn(usize) -> usize,
    data: Span,
) {
    let (parent, children) = binomial((own + size - root) % size, size);
    parent.inspect(|parent| schedule.receive(rank_at((parent + root) % size), data));
    children.rev().for_each(|child| schedule.send(rank_at((child + root) % size), data));
}
