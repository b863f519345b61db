//! Cost: d·(α + n·β), for a rank with d neighbours
//!
//! One message on each edge of the topology.

use crate::{Area, Neighbor, Schedule};

pub(crate) fn plan(
    schedule: &mut Schedule,
    sources: &[Neighbor],
    destinations: &[Neighbor],
    block_for: impl Fn(&Neighbor) -> usize,
) {
    for edge in destinations {
        schedule.send(edge.peer, Area::Input.item(block_for(edge)));
    }
    for edge in sources {
        schedule.receive(edge.peer, Area::Output.item(edge.block));
    }
}
