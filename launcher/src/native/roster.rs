//! Which host has which ranks, as hosts are lost.

use std::collections::VecDeque;

use undying_hosts::{Layout, Reach};

pub struct Roster {
    /// Each with its launched processes, in order.
    pub hosts: Vec<(String, Vec<u32>)>,
    spares: VecDeque<String>,
    pub reach: Reach,
}

impl Roster {
    pub fn new(layout: &Layout, processes: u32) -> Roster {
        let mut hosts: Vec<(String, Vec<u32>)> = Vec::new();
        for process in 0..processes {
            let name = layout.host_name(process);
            match hosts.iter_mut().find(|(known, _)| *known == name) {
                Some((_, members)) => members.push(process),
                None => hosts.push((name, vec![process])),
            }
        }
        Roster { hosts, spares: layout.spares.iter().cloned().collect(), reach: layout.reach }
    }

    /// The index of the host that a process is on.
    pub fn host_of(&self, process: u32) -> usize {
        let has_it = |(_, members): &(String, Vec<u32>)| members.binary_search(&process).is_ok();
        self.hosts.iter().position(has_it).expect("every process has a host")
    }

    /// Gives a lost host's ranks away, and says to whom. `None` if no host is left.
    pub fn replace(&mut self, lost: &str) -> Option<String> {
        let index = self.hosts.iter().position(|(name, _)| name == lost)?;
        if let Some(spare) = self.spares.pop_front() {
            self.hosts[index].0 = spare.clone();
            return Some(format!("the spare {spare}"));
        }
        for process in self.hosts.remove(index).1 {
            let (_, members) = self.hosts.iter_mut().min_by_key(|(_, members)| members.len())?;
            members.insert(members.partition_point(|&other| other < process), process);
        }
        Some("the other hosts".into())
    }
}

#[cfg(test)]
mod tests {
    use undying_hosts::HostChoice;

    use super::*;

    #[test]
    fn ranks_go_to_a_spare_and_then_to_the_emptiest_hosts() {
        let hosts = "a:2,b:2,c:1".parse().ok();
        let choice = HostChoice { hosts, spares: vec!["s".into()], ..HostChoice::default() };
        let mut roster = Roster::new(&choice.layout(5).unwrap(), 5);
        assert_eq!(roster.replace("a").unwrap(), "the spare s");
        assert_eq!(roster.replace("b").unwrap(), "the other hosts");
        assert_eq!(roster.hosts, [("s".into(), vec![0, 1, 3]), ("c".into(), vec![2, 4])]);
        assert!(roster.replace("s").is_some() && roster.replace("c").is_none());
    }
}
