//! Cost: p·(α + m·β + m·γ) and p·m bytes of scratch, at a rank that needs m bytes of the result
//!
//! A rank collects every contribution to its result, then folds them in rank order. No combine
//! precedes a message, and the peers may be a remote team.

use super::direct::others;
use crate::{Area, Root, Schedule, Side, Span, Team};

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
    schedule.multicast(others(team), input);
    fold(schedule, team, team.peers(), input, 0, len);
}

/// If `eager`, it combines each message as it comes, in the same order.
pub(crate) fn reduce_scatter(schedule: &mut Schedule, team: Team, lens: &[usize], eager: bool) {
    let start = lens[..team.rank].iter().sum();
    let len = lens[team.rank];
    if team.remote.is_some() {
        // Only the other team knows how it divides the vector.
        let whole = Area::Input.span(0, lens.iter().sum());
        schedule.multicast(others(team), whole);
        return fold(schedule, team, team.peers(), whole, start, len);
    }
    let mut next = 0;
    for (peer, &share) in lens.iter().enumerate() {
        if peer != team.rank {
            schedule.send(peer, Area::Input.span(next, share));
        }
        next += share;
    }
    match eager {
        true => accumulate(schedule, team, Area::Input.span(start, len)),
        false => fold(schedule, team, team.size, Area::Input.span(start, len), 0, len),
    }
}

/// The last home of the value is `Output`, which in place may overlap `own`.
fn accumulate(schedule: &mut Schedule, Team { rank, size, .. }: Team, own: Span) {
    let home = |peer: usize| match peer + 1 == size {
        true => Area::Output.span(0, own.len),
        false => Area::Scratch(peer % 2).span(0, own.len),
    };
    let mut value = own;
    for peer in 0..size {
        match peer {
            0 if rank < 2 && size > 1 => continue,
            0 if rank == 0 => schedule.copy(own, home(0)),
            0 => schedule.receive(0, home(0)),
            1 if rank == 1 => schedule.merge(0, Side::Left, own, home(1)),
            _ if peer == rank => {
                schedule.copy(own, home(peer));
                schedule.combine(value, home(peer));
            }
            _ => schedule.merge(peer, Side::Right, value, home(peer)),
        }
        value = home(peer);
    }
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
