//! Cost: (1 + ⌈log₂ h⌉)·(α + n·β) on h hosts
//!
//! Traffic: p − 1 messages of n bytes, of which h − 1 leave a host
//!
//! A binomial tree reaches one rank of each host, which logs the data once for its neighbours.

use super::bcast_binomial;
use super::hosts::Hosts;
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Bcast,
    name: "host-aware",
    summary: "a tree between hosts, and log-once within each",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let (mut hosts, data) = (Hosts::new(request, false), Area::Output.span(0, request.len));
    let is_with_root = |&leader: &usize| request.homes[leader] == request.homes[request.root];
    let source = hosts.leaders.iter().position(is_with_root).expect("the root has a host");
    hosts.leaders[source] = request.root;
    if hosts.leader() != request.rank {
        return schedule.receive(hosts.leader(), data);
    }
    let leader_of = |host| hosts.leaders[host];
    bcast_binomial::among(schedule, (hosts.own, source), hosts.leaders.len(), leader_of, data);
    schedule.multicast(hosts.followers(), data);
}
