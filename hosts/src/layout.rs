//! Placing ranks on hosts.

use std::ops::RangeInclusive;

use crate::list::Host;
use crate::{Allocation, Error, HostList, Reach, is_this_host, this_host};

/// Where a job's ranks start. The default is all of them here, however many they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Each has at least one rank. They are in the order of their lowest ranks.
    pub hosts: Vec<String>,
    /// Indices into `hosts`.
    pub host_of_rank: Vec<u32>,
    /// Hosts that wait for the ranks of a lost one. None of them is in `hosts`.
    pub spares: Vec<String>,
    pub reach: Reach,
}

impl Layout {
    /// The name of the host that `rank` starts on.
    pub fn host_name(&self, rank: u32) -> String {
        let host = self.host_of_rank.get(rank as usize);
        host.map_or_else(this_host, |&host| self.hosts[host as usize].clone())
    }

    /// Whether the job needs no host but this one.
    pub fn is_local(&self) -> bool {
        self.spares.is_empty()
            && match &self.hosts[..] {
                [] => true,
                [only] => self.reach == Reach::Here || is_this_host(only),
                _ => false,
            }
    }
}

/// Narrows the addresses that a job listens on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub iface: Option<String>,
    pub ports: Option<RangeInclusive<u16>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Fill a host's slots, then the next one's.
    #[default]
    Block,
    /// One rank to each host in turn.
    Cyclic,
}

/// What the user said about hosts. It gives a [`Layout`] once the number of ranks is known.
#[derive(Clone, Debug, Default)]
pub struct HostChoice {
    /// Without it, the allocation's nodes, or else this host.
    pub hosts: Option<HostList>,
    pub allocation: Option<Allocation>,
    pub spares: Vec<String>,
    /// Replaces each host's slots, unless it has none.
    pub per_host: Option<u32>,
    pub placement: Placement,
    /// Without it, `srun` for the nodes of the allocation, and `ssh` for others.
    pub reach: Option<Reach>,
}

impl HostChoice {
    fn listed(&self) -> Option<&HostList> {
        self.hosts.as_ref().or(self.allocation.as_ref().map(|allocation| &allocation.nodes))
    }

    fn is_spare(&self, name: &str) -> bool {
        self.spares.iter().any(|spare| spare.eq_ignore_ascii_case(name))
    }

    /// The hosts that may get ranks.
    fn workers(&self) -> Vec<Host> {
        let here = || vec![Host { name: this_host(), slots: 1, most: u32::MAX }];
        let mut hosts = self.listed().map_or_else(here, |list| list.hosts.clone());
        hosts.retain(|host| host.slots > 0 && !self.is_spare(&host.name));
        for host in &mut hosts {
            host.slots = self.per_host.map_or(host.slots, |ranks| ranks.clamp(1, host.most));
        }
        hosts
    }

    /// How many ranks to start if the user does not say: one for each slot.
    pub fn default_ranks(&self) -> Option<u32> {
        let is_whole = self.hosts.is_none() && self.per_host.is_none() && self.spares.is_empty();
        let tasks = self.allocation.as_ref().and_then(|allocation| allocation.tasks);
        let slots = || self.workers().iter().map(|host| host.slots).fold(0, u32::saturating_add);
        (self.listed().is_some() || self.per_host.is_some())
            .then(|| tasks.filter(|_| is_whole).unwrap_or_else(slots))
    }

    /// When every slot is taken, placing goes round the hosts again.
    pub fn layout(&self, ranks: u32) -> Result<Layout, Error> {
        if self.listed().is_none() && self.spares.is_empty() {
            return Ok(Layout::default());
        }
        let mut workers = self.workers();
        if workers.is_empty() {
            return Err(Error("no host has a slot for a rank; spares get none".into()));
        }
        let room = workers.iter().map(|host| host.most).fold(0, u32::saturating_add);
        if ranks > room {
            return Err(Error(format!("the hosts' max_slots allow {room} ranks, not {ranks}")));
        }
        let host_of_rank = place(&workers, self.placement, ranks as usize);
        workers.truncate(host_of_rank.iter().max().map_or(0, |&last| last as usize + 1));
        let hosts: Vec<_> = workers.into_iter().map(|host| host.name).collect();
        let mut spares = Vec::<String>::new();
        for spare in &self.spares {
            if !spares.iter().any(|known| known.eq_ignore_ascii_case(spare)) {
                spares.push(spare.clone());
            }
        }
        let reach = self.reach.unwrap_or_else(|| self.usual_reach(hosts.iter().chain(&spares)));
        Ok(Layout { hosts, host_of_rank, spares, reach })
    }

    /// The same for several programs, each with its ranks. If a later one names hosts of its own,
    /// each is placed by itself.
    pub fn layout_of_parts(&self, parts: Vec<(u32, Option<HostList>)>) -> Result<Layout, Error> {
        if parts.iter().all(|(_, hosts)| hosts.is_none()) {
            return self.layout(parts.iter().map(|(ranks, _)| ranks).sum());
        }
        let mut whole = Layout::default();
        for (ranks, hosts) in parts {
            let choice = HostChoice { hosts: hosts.or_else(|| self.hosts.clone()), ..self.clone() };
            let part = choice.layout(ranks)?;
            for name in (0..ranks).map(|rank| part.host_name(rank)) {
                let known = whole.hosts.iter().position(|known| known.eq_ignore_ascii_case(&name));
                whole.host_of_rank.push(known.unwrap_or(whole.hosts.len()) as u32);
                whole.hosts.extend(known.is_none().then_some(name));
            }
            whole.spares = part.spares;
        }
        let names = whole.hosts.iter().chain(&whole.spares);
        Ok(Layout { reach: self.reach.unwrap_or_else(|| self.usual_reach(names)), ..whole })
    }

    fn usual_reach<'a>(&self, mut names: impl Iterator<Item = &'a String> + Clone) -> Reach {
        let is_allocated = |name: &String| {
            self.allocation.as_ref().is_some_and(|allocation| allocation.nodes.contains(name))
        };
        if names.clone().all(is_allocated) {
            Reach::Slurm
        } else if names.all(|name| is_this_host(name)) {
            Reach::Here
        } else {
            Reach::Ssh
        }
    }
}

/// The hosts must have room for `ranks` between them.
fn place(hosts: &[Host], placement: Placement, ranks: usize) -> Vec<u32> {
    let mut placed = Vec::with_capacity(ranks);
    let mut room: Vec<u32> = hosts.iter().map(|host| host.most).collect();
    let mut free = vec![0; hosts.len()];
    while placed.len() < ranks {
        if free.iter().all(|&slots| slots == 0) {
            free = hosts.iter().zip(&room).map(|(host, &room)| host.slots.min(room)).collect();
        }
        for (host, (free, room)) in (0..).zip(free.iter_mut().zip(&mut room)) {
            let share = if placement == Placement::Block { *free } else { (*free).min(1) };
            placed.extend(std::iter::repeat_n(host, (share as usize).min(ranks - placed.len())));
            *free -= share;
            *room -= share;
        }
    }
    placed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::slurm::tests::allocation;

    fn on(hosts: &str) -> HostChoice {
        HostChoice { hosts: Some(hosts.parse().unwrap()), ..HostChoice::default() }
    }

    fn placed(choice: &HostChoice, ranks: u32) -> String {
        let layout = choice.layout(ranks).unwrap();
        (0..ranks).map(|rank| layout.host_name(rank)).collect()
    }

    #[test]
    fn blocks_fill_each_host_and_then_go_round_again() {
        assert_eq!(placed(&on("a:3,b:0,c"), 4), "aaac");
        assert_eq!(placed(&on("a:2,b:2"), 7), "aabbaab");
        assert_eq!(placed(&on("a,b,a"), 3), "aab");
        assert_eq!(on("a:2,b:2").layout(2).unwrap().hosts, ["a"]);
    }

    #[test]
    fn a_cycle_passes_over_full_hosts() {
        let choice = HostChoice { placement: Placement::Cyclic, ..on("a:3,b,c:2") };
        assert_eq!(placed(&choice, 8), "abcacaab");
    }

    #[test]
    fn max_slots_is_never_passed() {
        assert_eq!(placed(&on("a slots=2 max_slots=3,b"), 7), "aababbb");
        assert!(on("a max_slots=3").layout(4).unwrap_err().0.contains("allow 3 ranks"));
        assert!(on("a:0").layout(1).is_err());
    }

    #[test]
    fn ranks_per_host_replace_slots() {
        let choice = HostChoice { per_host: Some(2), ..on("a:8,b:0,c") };
        assert_eq!(choice.default_ranks(), Some(4));
        assert_eq!(placed(&choice, 4), "aacc");
    }

    #[test]
    fn an_allocation_gives_the_hosts_and_the_count_less_its_spares() {
        let variables = [("JOB_NODELIST", "n[1-3]"), ("TASKS_PER_NODE", "2(x3)"), ("NTASKS", "6")];
        let allocation = allocation(&variables).unwrap();
        let mut choice = HostChoice { allocation, ..HostChoice::default() };
        assert_eq!(choice.default_ranks(), Some(6));
        choice.spares = vec!["n2".into()];
        assert_eq!(choice.default_ranks(), Some(4));
        assert_eq!(placed(&choice, 4), "n1n1n3n3");
        assert_eq!(choice.layout(4).unwrap().reach, Reach::Slurm);
        choice.hosts = on("elsewhere").hosts;
        assert_eq!(choice.layout(4).unwrap().reach, Reach::Ssh);
    }

    #[test]
    fn without_hosts_a_job_is_local() {
        assert_eq!(HostChoice::default().default_ranks(), None);
        assert_eq!(HostChoice::default().layout(9), Ok(Layout::default()));
        assert!(on("localhost:2").layout(4).unwrap().is_local());
        assert!(!on("localhost,127.0.0.2").layout(2).unwrap().is_local());
    }
}
