//! Cost: ⌈log₂ p⌉·(α + n·β + n·γ), plus α + n·β for the exclusive scan
//!
//! After round k a rank's value covers the 2^(k+1) ranks that end with it.

use super::doublings;
use crate::partial::Partial;
use crate::{Area, Schedule, Side, Span, Team};

pub(crate) fn inclusive(schedule: &mut Schedule, team: Team, len: usize) {
    accumulate(schedule, team, 0, Area::Input.span(0, len));
}

/// Shifts every contribution up by one rank, then scans all ranks but the first.
pub(crate) fn exclusive(schedule: &mut Schedule, team: Team, len: usize) {
    let value = Area::Output.span(0, len);
    if team.rank + 1 < team.size {
        schedule.send(team.rank + 1, Area::Input.span(0, len));
    }
    if team.rank > 0 {
        schedule.receive(team.rank - 1, value);
        accumulate(schedule, team, 1, value);
    }
}

fn accumulate(schedule: &mut Schedule, Team { rank, size, .. }: Team, first: usize, value: Span) {
    let mut partial = Partial::new(value, Area::Output, doublings(rank + 1 - first).count());
    for distance in doublings(size) {
        if rank + distance < size {
            schedule.send(rank + distance, partial.value);
        }
        if rank >= first + distance {
            partial.merge(schedule, rank - distance, Side::Left);
        }
    }
    schedule.copy(partial.value, value.within(Area::Output));
}
