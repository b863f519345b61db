//! Cost: ⌊log₂ p⌋·(α + n·β + n·γ), plus 2·(α + n·β) + n·γ unless p is a power of two
//!
//! Traffic: q·log₂ q + 2·(p − q) messages of n bytes, where q = 2^⌊log₂ p⌋
//!
//! Partners swap partial results and both compute `lower ∘ higher`, so every rank ends with the same
//! bits and rank order is kept. The first ranks pair up beforehand to leave a power of two.

use super::doublings;
use crate::partial::{Partial, Seats};
use crate::{Area, Op, Request, Schedule, Side, Span, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allreduce,
    name: "recursive-doubling",
    summary: "partners swap whole vectors: few steps, for small ones",
    plan: |schedule, &Request { rank, size, len, .. }| {
        among(schedule, rank, size, |place| place, Area::Input.span(0, len))
    },
};

/// Reduces `value` into `Output`, among `size` places of which this rank has `place`.
pub(super) fn among(
    schedule: &mut Schedule,
    place: usize,
    size: usize,
    rank_at: impl Fn(usize) -> usize,
    value: Span,
) {
    let (seats, result) = (Seats::new(size), value.within(Area::Output));
    let seat = seats.of(place);
    if seats.holder(seat) != place {
        schedule.send(rank_at(place + 1), value);
        return schedule.receive(rank_at(place + 1), result);
    }
    let guest = seats.guest(seat).map(&rank_at);
    let merges = doublings(seats.count).count() + guest.iter().count();
    let mut partial = Partial::new(value, Area::Output, merges);
    guest.inspect(|&guest| partial.merge(schedule, guest, Side::Left));
    for other in doublings(seats.count).map(|distance| seat ^ distance) {
        let peer = rank_at(seats.holder(other));
        schedule.send(peer, partial.value);
        partial.merge(schedule, peer, if other < seat { Side::Left } else { Side::Right });
    }
    guest.inspect(|&guest| schedule.send(guest, partial.value));
    schedule.copy(partial.value, result);
}
