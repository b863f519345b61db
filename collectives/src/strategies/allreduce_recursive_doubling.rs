//! Cost: ⌊log₂ p⌋·(α + n·β + n·γ), plus 2·(α + n·β) + n·γ unless p is a power of two
//!
//! Partners swap partial results and both compute `lower ∘ higher`, so every rank ends with the same
//! bits and rank order is kept. The first ranks pair up beforehand to leave a power of two.

use super::doublings;
use crate::partial::Partial;
use crate::{Area, Schedule, Team};

pub(crate) fn plan(schedule: &mut Schedule, Team { rank, size, .. }: Team, len: usize) {
    let seats = 1 << size.ilog2();
    let pairs = size - seats;
    let paired = rank < 2 * pairs;
    let result = Area::Output.span(0, len);
    let mut partial = Partial::new(len, Area::Output);

    if paired && rank.is_multiple_of(2) {
        schedule.send(rank + 1, partial.value);
        schedule.receive(rank + 1, result);
        return;
    }
    if paired {
        partial.prepend(schedule, rank - 1);
    }
    let seat = if paired { rank / 2 } else { rank - pairs };
    for distance in doublings(seats) {
        let other = seat ^ distance;
        let peer = if other < pairs { 2 * other + 1 } else { other + pairs };
        schedule.send(peer, partial.value);
        if other < seat {
            partial.prepend(schedule, peer);
        } else {
            partial.append(schedule, peer);
        }
    }
    if paired {
        schedule.send(rank - 1, partial.value);
    }
    schedule.copy(partial.value, result);
}
