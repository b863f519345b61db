//! Cost: ⌈log₂ p⌉·(α + p·n·β/2)
//!
//! Traffic: p·⌈log₂ p⌉ messages, and p·n bytes for each set bit in the numbers below p
//!
//! A block that has d ranks to go makes one hop for each set bit of d. In round k, all the blocks
//! with bit k travel together to the rank 2^k ahead.

use super::doublings;
use super::relay::relay;
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Alltoall,
    name: "bruck",
    summary: "blocks hop by powers of two: fewest messages, for tiny blocks",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let Request { rank, size, .. } = *request;
    let (ahead, behind) = (|by| (rank + by) % size, |by| (rank + size - by) % size);
    relay(
        schedule,
        request,
        |peer| (peer + size - rank) % size,
        behind,
        |schedule| {
            for bit in doublings(size) {
                // The distances with this bit come in runs, which are packed side by side.
                let runs = (bit..size).step_by(2 * bit).enumerate().map(|(index, start)| {
                    let len = bit.min(size - start);
                    (Area::Scratch(0).span(start, len), Area::Scratch(1).span(index * bit, len))
                });
                let parcel = Area::Scratch(1).span(0, runs.clone().map(|(run, _)| run.len).sum());
                runs.clone().for_each(|(run, packed)| schedule.copy(run, packed));
                schedule.send(ahead(bit), parcel);
                schedule.receive(behind(bit), parcel);
                runs.for_each(|(run, packed)| schedule.copy(packed, run));
            }
        },
    );
}
