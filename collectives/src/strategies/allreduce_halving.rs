//! Cost: 2·log₂ q·α + (2·β + γ)·n·(q − 1)/q, where q = 2^⌊log₂ p⌋; plus 2·(α + n·β) + n·γ if q < p
//!
//! Traffic: 2·(p − 1)·n bytes, in 2·q·log₂ q + 2·(p − q) messages
//!
//! A reduce-scatter by recursive halving, then an allgather that retraces it. Nearest partners meet
//! first, so rank order is kept, and the bits are those of recursive doubling.

use super::doublings;
use crate::partial::{Partial, Seats};
use crate::{Area, Op, Request, Schedule, Side, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allreduce,
    name: "reduce-scatter-allgather",
    summary: "each rank reduces one slice and shares it: for large vectors",
    plan,
};

fn plan(schedule: &mut Schedule, &Request { rank, size, len, .. }: &Request) {
    let (input, result) = (Area::Input.span(0, len), Area::Output.span(0, len));
    let seats = Seats::new(size);
    let seat = seats.of(rank);
    if seats.holder(seat) != rank {
        schedule.send(rank + 1, input);
        return schedule.receive(rank + 1, result);
    }
    let guest = seats.guest(seat);
    let merges = doublings(seats.count).count() + guest.iter().count();
    let mut partial = Partial::new(input, Area::Output, merges);
    guest.inspect(|&guest| partial.merge(schedule, guest, Side::Left));

    let mut splits = Vec::new();
    for other in doublings(seats.count).map(|distance| seat ^ distance) {
        let (peer, kept) = (seats.holder(other), usize::from(other < seat));
        let [ours, theirs] = [kept, 1 - kept].map(|half| partial.value.piece(half, 2));
        schedule.send(peer, theirs);
        partial.value = ours;
        partial.merge(schedule, peer, if other < seat { Side::Left } else { Side::Right });
        splits.push((peer, ours.within(Area::Output), theirs.within(Area::Output)));
    }
    schedule.copy(partial.value, partial.value.within(Area::Output));
    for (peer, ours, theirs) in splits.into_iter().rev() {
        schedule.send(peer, ours);
        schedule.receive(peer, theirs);
    }
    guest.inspect(|&guest| schedule.send(guest, result));
}
