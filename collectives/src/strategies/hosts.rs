//! The ranks of a collective, by the hosts that they first started on.

use std::collections::BTreeMap;

use crate::Request;

pub(super) struct Hosts {
    /// The first rank of each host, in rank order.
    pub leaders: Vec<usize>,
    /// This rank's host, as an index of `leaders`, and the ranks on it.
    pub own: usize,
    pub neighbours: Vec<usize>,
}

impl Hosts {
    /// If `in_order`, only consecutive ranks count as neighbours.
    pub fn new(request: &Request, in_order: bool) -> Hosts {
        let (mut hosts, mut known) = (Vec::<Vec<usize>>::new(), BTreeMap::new());
        for (rank, &home) in request.homes.iter().enumerate() {
            if in_order && !known.contains_key(&home) {
                known.clear();
            }
            let host = *known.entry(home).or_insert(hosts.len());
            hosts.resize(hosts.len().max(host + 1), Vec::new());
            hosts[host].push(rank);
        }
        let own = hosts.iter().position(|host| host.contains(&request.rank));
        let own = own.expect("every rank has a home");
        let leaders = hosts.iter().map(|host| host[0]).collect();
        Hosts { leaders, own, neighbours: hosts.swap_remove(own) }
    }

    pub fn leader(&self) -> usize {
        self.leaders[self.own]
    }

    pub fn followers(&self) -> impl Iterator<Item = usize> {
        let leader = self.leader();
        self.neighbours.iter().copied().filter(move |&rank| rank != leader)
    }
}
