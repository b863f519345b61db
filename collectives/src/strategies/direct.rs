//! Cost: p·(α + n·β) at the busiest rank
//!
//! Traffic: p·(p − 1) messages of n bytes, or p − 1 where there is a root
//!
//! Every block goes straight to the rank that needs it. No rank relays, so blocks may differ in
//! size and type, and the peers may be a remote team.

use crate::{Area, Op, Request, Root, Schedule, Span, Strategy, Team};

pub(super) const ALLTOALL: Strategy = Strategy {
    op: Op::Alltoall,
    name: "direct",
    summary: "every send, then every receive: a rank waits once",
    plan: |schedule, request| alltoall(schedule, team_of(request)),
};

pub(super) const ALLGATHER: Strategy = Strategy {
    op: Op::Allgather,
    name: "direct",
    summary: "each block is logged once, and read by all",
    plan: |schedule, request| allgather(schedule, team_of(request)),
};

pub(super) const BARRIER: Strategy = Strategy {
    op: Op::Barrier,
    name: "direct",
    summary: "every rank tells every other: one step, for a few ranks",
    plan: |schedule, request| barrier(schedule, team_of(request)),
};

fn team_of(&Request { rank, size, .. }: &Request) -> Team {
    Team { rank, size, remote: None }
}

pub(crate) fn barrier(schedule: &mut Schedule, team: Team) {
    others(team).for_each(|peer| schedule.signal(peer));
    others(team).for_each(|peer| schedule.await_signal(peer));
}

pub(crate) fn bcast(schedule: &mut Schedule, team: Team, root: Root, bytes: usize) {
    let data = Area::Output.span(0, bytes);
    match root {
        Root::Here => schedule.multicast(others(team), data),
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
            others(team).for_each(|peer| schedule.send(peer, Area::Input.item(peer)));
            if team.remote.is_none() {
                schedule.copy(Area::Input.item(team.rank), Area::Output.item(0));
            }
        }
        Root::Peer(root) => schedule.receive(root, Area::Output.item(0)),
        Root::Teammate => {}
    }
}

pub(crate) fn allgather(schedule: &mut Schedule, team: Team) {
    schedule.multicast(others(team), Area::Input.item(0));
    receive_from_all(schedule, team, Area::Input.item(0));
}

/// Every send precedes every receive, so working in place needs no copy.
pub(crate) fn alltoall(schedule: &mut Schedule, team: Team) {
    others(team).for_each(|peer| schedule.send(peer, Area::Input.item(peer)));
    receive_from_all(schedule, team, Area::Input.item(team.rank));
}

/// Starts at the next rank, so that the ranks do not all serve the same peer first.
pub(super) fn others(team: Team) -> impl Iterator<Item = usize> {
    let peers = (1..=team.peers()).map(move |turn| (team.rank + turn) % team.peers());
    peers.filter(move |&peer| !team.is_self(peer))
}

/// Runs against the order of [`others`], which is the order that the blocks were sent in.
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
