//! Cost: ⌈log₂ p⌉·α
//!
//! After round k a rank has heard, directly or not, from the 2^(k+1) − 1 ranks behind it.

use super::doublings;
use crate::{Schedule, Team};

pub(crate) fn plan(schedule: &mut Schedule, Team { rank, size, .. }: Team) {
    for distance in doublings(size) {
        schedule.signal((rank + distance) % size);
        schedule.await_signal((rank + size - distance) % size);
    }
}
