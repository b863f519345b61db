//! Losing a host, and finding others for its ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use signal_hook::consts::SIGTERM;
use undying_protocol::Rank;
use undying_record::Testimony;

use super::Job;
use crate::messages::{Down, Phase};
use crate::words::{self, say};

/// How long after an agent's `SIGTERM` the launcher may get its own, if the whole job is meant.
const SIGNAL_SPREAD: Duration = Duration::from_secs(1);

impl Job {
    pub(super) fn host_fell_silent(&mut self, host: usize) {
        let was_live = self.hosts[host].is_live();
        self.hosts[host].give_up();
        let name = self.hosts[host].name.clone();
        self.take_testimony(host, Testimony::LogSize(Default::default()));
        self.host_has_cut(host);
        self.take_part(host, Err(format!("host {name} was lost")));
        if was_live && self.ranks_on(host).next().is_none() {
            say(format!("host {name} was lost; it had no ranks"));
        }
    }

    /// Slurm signals a job's steps when it means the job. Elsewhere one host is shutting down.
    pub(super) fn agent_was_terminated(&mut self, host: usize) {
        if self.hosts.are_under_slurm() && self.stop.signal.load(SeqCst) == 0 {
            let _ = signal_hook::low_level::raise(SIGTERM);
        } else if self.hosts.are_several() {
            self.host_faults.push((host, self.started.elapsed() + SIGNAL_SPREAD));
        }
    }

    /// The agent exits, which takes every process of its host along. Its silence does the rest.
    pub(super) fn strike_hosts_if_due(&mut self) {
        let elapsed = self.started.elapsed();
        for (host, _) in self.host_faults.extract_if(.., |&mut (_, time)| time <= elapsed) {
            if self.stop.signal.load(SeqCst) == 0 {
                self.hosts[host].tell(Down::End);
            }
        }
    }

    pub(super) fn orphans(&self) -> Vec<Rank> {
        self.ranks().filter(|rank| !self.hosts[self.members[rank.index()].host].is_live()).collect()
    }

    /// Each old host's ranks stay together on a spare. Without one, each goes to the emptiest host.
    pub(super) fn rehouse(&self, ranks: &[Rank]) -> Option<Vec<(Rank, usize)>> {
        let old = |rank: &Rank| self.members[rank.index()].host;
        let leaving: BTreeSet<_> = ranks.iter().map(old).collect();
        let others = || self.hosts.live().filter(|host| !leaving.contains(host));
        let spares = others().filter(|&host| self.hosts[host].is_spare);
        let spare_of: BTreeMap<_, _> = leaving.iter().copied().zip(spares).collect();
        let mut loads: BTreeMap<_, _> =
            others().map(|it| (it, self.ranks_on(it).count())).collect();
        // A host that was drained is used again only if there is no other.
        if loads.values().any(|&load| load > 0) {
            loads.retain(|_, load| *load > 0);
        }
        let place = |rank: &Rank| {
            let emptiest = || {
                let (&host, load) = loads.iter_mut().min_by_key(|(_, load)| **load)?;
                *load += 1;
                Some(host)
            };
            Some((*rank, spare_of.get(&old(rank)).copied().or_else(emptiest)?))
        };
        ranks.iter().map(place).collect()
    }

    pub(super) fn host_names(&self, hosts: impl Iterator<Item = usize>) -> String {
        let names = hosts.collect::<BTreeSet<_>>().into_iter().map(|host| &*self.hosts[host].name);
        words::list("host", names)
    }

    pub(super) fn replace_lost_hosts(&mut self) {
        let Some(first) = self.members.iter().find(|it| !self.hosts[it.host].is_live()) else {
            return;
        };
        let (first, orphans) = (first.host, self.orphans());
        let old: Vec<_> = orphans.iter().map(|rank| self.members[rank.index()].host).collect();
        let is_alone = old.iter().all(|&host| host == first);
        let loss = format!(
            "{} {} lost",
            self.host_names(old.into_iter()),
            if is_alone { "was" } else { "were" }
        );
        if self.ending.is_some() || self.is_released {
            return self.write_off(&orphans, &loss);
        }
        let Some(moves) = self.rehouse(&orphans) else {
            return self.fail(None, None, 1, format!("{loss}, and no other host is left"));
        };
        if !is_alone || self.must_restart.is_some() {
            // One may have carried the only copy of determinants that the other's messages rest on.
            self.must_restart.get_or_insert(format!("{loss} together"));
            return;
        }
        self.is_moving = true;
        self.await_commit();
        let outcome = self.check_replays(&moves).and_then(|()| {
            say(format!(
                "{loss}; restarting {} on {} from {}",
                words::list("rank", &orphans),
                self.host_names(moves.iter().map(|&(_, host)| host)),
                self.base_name()
            ));
            self.move_ranks(&moves, &loss)
        });
        self.is_moving = false;
        if let Err(reason) = outcome {
            self.must_restart.get_or_insert(format!("{loss}, and {reason}"));
        }
    }

    /// Once the job is ending, a lost host matters only for what its wrappers still had to do.
    fn write_off(&mut self, orphans: &[Rank], loss: &str) {
        for &rank in orphans {
            let standing = &mut self.member(rank).standing;
            match (std::mem::replace(&mut standing.phase, Phase::Done), standing.is_wrapped) {
                (Phase::Done, _) | (Phase::Through(0), false) => {}
                (Phase::Through(code), false) => {
                    self.failed_late(rank, code, format!("rank {rank} exited with code {code}"))
                }
                _ => self.fail(
                    None,
                    None,
                    1,
                    format!("{loss} before the wrapper of rank {rank} had ended"),
                ),
            }
        }
    }
}
