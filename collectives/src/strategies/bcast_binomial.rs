//! Cost: ⌈log₂ p⌉·(α + n·β)
//!
//! Counting from the root, a rank's parent is its number without its lowest set bit.

use super::doublings;
use crate::{Area, Schedule, Team};

pub(crate) fn plan(schedule: &mut Schedule, Team { rank, size, .. }: Team, root: usize) {
    let data = Area::Output.item(0);
    let place = (rank + size - root) % size;
    let subtree = if place == 0 { size } else { 1 << place.trailing_zeros() };
    if place != 0 {
        schedule.receive((rank + size - subtree) % size, data);
    }
    for distance in doublings(subtree.min(size - place)).rev() {
        schedule.send((rank + distance) % size, data);
    }
}
