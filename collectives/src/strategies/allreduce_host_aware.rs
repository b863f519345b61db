//! Cost: 2·α + n·β + k·n·γ with k ranks on a host, plus recursive doubling among h hosts
//!
//! Traffic: 2·(p − h) messages of n bytes within hosts, and that of recursive doubling between them
//!
//! Each host's first rank reduces straight out of its neighbours' logs, joins the other hosts, and
//! logs the result once for its neighbours. Those wait only once, and only one vector leaves a host.

use super::allreduce_recursive_doubling;
use super::hosts::Hosts;
use crate::partial::{Seats, fold};
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Allreduce,
    name: "host-aware",
    summary: "one rank of each host reduces straight out of its neighbours' logs",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let hosts = Hosts::new(request, !request.commutative);
    let (input, result) = (Area::Input.span(0, request.len), Area::Output.span(0, request.len));
    if hosts.leader() != request.rank {
        schedule.send(hosts.leader(), input);
        return schedule.receive(hosts.leader(), result);
    }
    let mut value = input;
    if hosts.neighbours.len() > 1 {
        let seats = Seats::new(hosts.neighbours.len());
        fold(schedule, &hosts.neighbours, request.rank, result, |run| seats.split(run));
        value = result;
    }
    let leader_of = |host| hosts.leaders[host];
    allreduce_recursive_doubling::among(schedule, hosts.own, hosts.leaders.len(), leader_of, value);
    schedule.multicast(hosts.followers(), result);
}
