//! Cost: p·(α + n·β) at the busiest rank
//!
//! Every block goes straight to the rank that needs it. No rank relays, so blocks may differ in
//! size and type, and the peers may be a remote team.

use crate::{Area, Root, Schedule, Span, Team};

pub(crate) fn barrier(schedule: &mut Schedule, team: Team) {
    (0..team.peers()).for_each(|peer| schedule.signal(peer));
    (0..team.peers()).for_each(|peer| schedule.await_signal(peer));
}

pub(crate) fn bcast(schedule: &mut Schedule, team: Team, root: Root) {
    let data = Area::Output.item(0);
    match root {
        Root::Here => send_to_all(schedule, team, |_| data),
        Root::Peer(root) => schedule.receive(root, data),
        Root::Teammate => {}
    }
}

pub(crate) fn gather(schedule: &mut Schedule, team: Team, root: Root) {
    match root {
        Root::Here => receive_from_all(schedule, team, Area::Input.item(0)),
        Root::Peer(root) => schedule.send(root, Area::Input.item(0)),
        Root::Teammate => {}
    }
}

pub(crate) fn scatter(schedule: &mut Schedule, team: Team, root: Root) {
    match root {
        Root::Here => {
            send_to_all(schedule, team, |peer| Area::Input.item(peer));
            if team.remote.is_none() {
                schedule.copy(Area::Input.item(team.rank), Area::Output.item(0));
            }
        }
        Root::Peer(root) => schedule.receive(root, Area::Output.item(0)),
        Root::Teammate => {}
    }
}

/// Every send precedes every receive, so working in place needs no copy.
pub(crate) fn exchange(schedule: &mut Schedule, team: Team, block_for: impl Fn(usize) -> Span) {
    send_to_all(schedule, team, &block_for);
    receive_from_all(schedule, team, block_for(team.rank));
}

/// Starts at the next rank, so that the ranks do not all serve the same peer first.
pub(super) fn send_to_all(schedule: &mut Schedule, team: Team, block_for: impl Fn(usize) -> Span) {
    for turn in 1..=team.peers() {
        let peer = (team.rank + turn) % team.peers();
        if !team.is_self(peer) {
            schedule.send(peer, block_for(peer));
        }
    }
}

/// Runs against the order of [`send_to_all`], which is the order that the blocks were sent in.
fn receive_from_all(schedule: &mut Schedule, team: Team, own: Span) {
    for turn in (1..=team.peers()).rev() {
        let peer = (team.rank + turn) % team.peers();
        if team.is_self(peer) {
            schedule.copy(own, Area::Output.item(peer));
        } else {
            schedule.receive(peer, Area::Output.item(peer));
        }
    }
}
