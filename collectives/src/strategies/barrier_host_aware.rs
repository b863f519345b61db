//! Cost: (2 + ⌈log₂ h⌉)·α on h hosts, and 2·k·α more at the first of a host's k ranks
//!
//! Traffic: 2·(p − h) + h·⌈log₂ h⌉ messages
//!
//! Each host's first rank hears from its neighbours, meets the other hosts, and lets them go. So a
//! rank needs a core only once for each barrier.

use super::barrier_dissemination;
use super::hosts::Hosts;
use crate::{Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Barrier,
    name: "host-aware",
    summary: "one rank of each host speaks for it: fewest waits when cores are short",
    plan,
};

fn plan(schedule: &mut Schedule, request: &Request) {
    let hosts = Hosts::new(request, false);
    if hosts.leader() != request.rank {
        schedule.signal(hosts.leader());
        return schedule.await_signal(hosts.leader());
    }
    hosts.followers().for_each(|peer| schedule.await_signal(peer));
    let leader_of = |host| hosts.leaders[host];
    barrier_dissemination::among(schedule, hosts.own, hosts.leaders.len(), leader_of);
    hosts.followers().for_each(|peer| schedule.signal(peer));
}
