//! Cost: ⌈log₂ p⌉·α
//!
//! Traffic: p·⌈log₂ p⌉ messages
//!
//! After round k a rank has heard, directly or not, from the 2^(k+1) − 1 ranks behind it.

use super::doublings;
use crate::{Op, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Barrier,
    name: "dissemination",
    summary: "news spreads by powers of two",
    plan: |schedule, request| among(schedule, request.rank, request.size, |place| place),
};

/// A barrier of `size` places, of which this rank has `place`.
pub(super) fn among(
    schedule: &mut Schedule,
    place: usize,
    size: usize,
    rank_at: impl Fn(usize) -> usize,
) {
    for distance in doublings(size) {
        schedule.signal(rank_at((place + distance) % size));
        schedule.await_signal(rank_at((place + size - distance) % size));
    }
}
