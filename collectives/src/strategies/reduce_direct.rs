//! Cost: p·(α + m·β + m·γ) and p·m bytes of scratch, at a rank that needs m bytes of the result
//!
//! A rank collects every contribution to its result, then folds them in rank order. No combine
//! precedes a message, and the peers may be a remote team.

use super::direct::send_to_all;
use crate::{Area, Root, Schedule, Span, Team};

pub(crate) fn reduce(schedule: &mut Schedule, team: Team, root: Root, len: usize) {
    let input = Area::Input.span(0, len);
    match root {
        Root::Here => fold(schedule, team, team.peers(), input, 0, len),
        Root::Peer(root) => schedule.send(root, input),
        Root::Teammate => {}
    }
}

pub(crate) fn allreduce(schedule: &mut Schedule, team: Team, len: usize) {
    let input = Area::Input.span(0, len);
    send_to_all(schedule, team, |_| input);
    fold(schedule, team, team.peers(), input, 0, len);
}

pub(crate) fn reduce_scatter(schedule: &mut Schedule, team: Team, lens: &[usize]) {
    let start = lens[..team.rank].iter().sum();
    let len = lens[team.rank];
    if team.remote.is_some() {
        // Only the other team knows how it divides the vector.
        let whole = Area::Input.span(0, lens.iter().sum());
        send_to_all(schedule, team, |_| whole);
        return fold(schedule, team, team.peers(), whole, start, len);
    }
    let mut next = 0;
    for (peer, &share) in lens.iter().enumerate() {
        if peer != team.rank {
            schedule.send(peer, Area::Input.span(next, share));
        }
        next += share;
    }
    fold(schedule, team, team.size, Area::Input.span(start, len), 0, len);
}

/// This rank's result covers the ranks below `end`.
pub(crate) fn scan(schedule: &mut Schedule, team: Team, len: usize, end: usize) {
    let input = Area::Input.span(0, len);
    (team.rank + 1..team.size).for_each(|peer| schedule.send(peer, input));
    if end > 0 {
        fold(schedule, team, end, input, 0, len);
    }
}

/// Folds the vectors, each as long as `own`, of the first `sources` peers. The output is the `len`
/// items from `start`.
fn fold(schedule: &mut Schedule, team: Team, sources: usize, own: Span, start: usize, len: usize) {
    let vector = |peer| Area::Scratch(0).span(peer * own.len, own.len);
    let kept = |peer| Area::Scratch(0).span(peer * own.len + start, len);
    for peer in 0..sources {
        if team.is_self(peer) {
            schedule.copy(own, vector(peer));
        } else {
            schedule.receive(peer, vector(peer));
        }
    }
    (1..sources).for_each(|peer| schedule.combine(kept(peer - 1), kept(peer)));
    schedule.copy(kept(sources - 1), Area::Output.span(0, len));
}
