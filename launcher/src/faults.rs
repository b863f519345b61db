//! Faults that the user asked for with `--kill` and `--mtbf`.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use undying_protocol::Rank;

use crate::{Blow, Error, JobSpec, Victim};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// Since the job started.
    After(Duration),
    /// When the rank has sent this many messages, in a first life or a replay.
    Message(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub blow: Blow,
    pub rank: u32,
    pub moment: Moment,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}@", self.blow.target(), self.rank)?;
        match self.moment {
            Moment::After(time) => write!(f, "{time:?}")?,
            Moment::Message(count) => write!(f, "msg:{count}")?,
        }
        if let Blow::Pause(_, time) = self.blow { write!(f, ",pause={time:?}") } else { Ok(()) }
    }
}

/// Refuses a blow that could never land.
pub(crate) fn check(blow: Blow, rank: u32, ranks: u32, has_links: bool) -> Result<(), Error> {
    match blow {
        _ if rank >= ranks => Err(Error::NoSuchRank { rank, ranks }),
        Blow::Cut if !has_links => Err(Error::NoLinks),
        _ => Ok(()),
    }
}

/// When to kill which of the hosts and spares, by their places in that order.
pub(crate) fn hosts_to_strike(spec: &JobSpec) -> Result<Vec<(usize, Duration)>, Error> {
    let names = || spec.layout.hosts.iter().chain(&spec.layout.spares);
    let find = |(name, time): &(String, Duration)| {
        let index = names().position(|known| known.eq_ignore_ascii_case(name));
        index.filter(|_| !spec.layout.is_local()).map(|index| (index, *time)).ok_or_else(|| {
            Error::Usage(format!(
                "there is no host {name:?} to kill: name one of a job's several --hosts or spares"
            ))
        })
    };
    spec.host_faults.iter().map(find).collect()
}

/// Names the faults that a job has ended without.
pub(crate) fn name_missed<'a>(
    faults: &[Fault],
    hosts: impl Iterator<Item = (&'a String, Duration)>,
) {
    let of_hosts = hosts.map(|(name, time)| format!("host:{name}@{time:?}"));
    for fault in faults.iter().map(Fault::to_string).chain(of_hosts) {
        crate::say(format!("--kill {fault} did not happen: the job ended first"));
    }
}

/// Kills of random ranks and daemons, as a Poisson process.
pub(crate) struct Rain {
    mean: Duration,
    ranks: u32,
    random: fastrand::Rng,
    due: Duration,
}

impl Rain {
    pub fn new(mean: Duration, seed: u64, ranks: u32) -> Rain {
        let mut rain = Rain { mean, ranks, random: fastrand::Rng::with_seed(seed), due: mean };
        rain.due = rain.gap();
        rain
    }

    fn gap(&mut self) -> Duration {
        let seconds = -(1.0 - self.random.f64()).ln() * self.mean.as_secs_f64();
        Duration::try_from_secs_f64(seconds.abs()).unwrap_or(Duration::MAX)
    }

    /// The time of the next kill, since the job started.
    pub fn due(&self) -> Duration {
        self.due
    }

    /// Two in three hit a rank. A launcher that was held up does not make up for lost kills.
    pub fn take_due(&mut self, elapsed: Duration) -> Option<(Victim, Rank)> {
        if elapsed < self.due {
            return None;
        }
        self.due = elapsed.saturating_add(self.gap());
        let victim = if self.random.u8(..3) == 0 { Victim::Daemon } else { Victim::Rank };
        Some((victim, Rank(self.random.u32(..self.ranks))))
    }
}

/// The faults that have not landed yet.
pub(crate) struct Plan(pub Vec<Fault>);

impl Plan {
    /// The count of sends at which `rank` is next to stop. Its faults come in the order given.
    pub fn next_message(&self, rank: Rank) -> Option<u64> {
        self.0.iter().find_map(|fault| match fault.moment {
            Moment::Message(count) if fault.rank == rank.0 => Some(count),
            _ => None,
        })
    }

    /// Takes the faults at which `rank` has stopped: each victim once, so that a repeat hits the replay.
    pub fn take_tripped(&mut self, rank: Rank) -> Vec<Fault> {
        let moment = self.next_message(rank).map(Moment::Message);
        let mut taken: Vec<Fault> = Vec::new();
        self.0.retain(|fault| {
            let fires =
                fault.rank == rank.0 && Some(fault.moment) == moment && !taken.contains(fault);
            taken.extend(fires.then_some(*fault));
            !fires
        });
        taken
    }

    /// Takes the faults whose time has come.
    pub fn take_due(&mut self, elapsed: Duration) -> Vec<Fault> {
        self.0
            .extract_if(.., |fault| matches!(fault.moment, Moment::After(time) if time <= elapsed))
            .collect()
    }

    pub fn next_time(&self) -> Option<Duration> {
        let times = self.0.iter().filter_map(|fault| match fault.moment {
            Moment::After(time) => Some(time),
            Moment::Message(_) => None,
        });
        times.min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_message(victim: Victim, count: u64) -> Fault {
        Fault { blow: Blow::Kill(victim), rank: 1, moment: Moment::Message(count) }
    }

    #[test]
    fn rain_falls_at_its_mean_rate_on_every_rank() {
        let mut rain = Rain::new(Duration::from_millis(200), 7, 4);
        let mut hits = [0; 4];
        while rain.due() < Duration::from_secs(1000) {
            hits[rain.take_due(rain.due()).unwrap().1.index()] += 1;
        }
        assert!(hits.iter().all(|count| (1100..1400).contains(count)), "{hits:?}");
    }

    #[test]
    fn faults_at_one_message_fire_together_and_a_repeat_waits_for_the_replay() {
        let (rank, daemon) = (at_message(Victim::Rank, 9), at_message(Victim::Daemon, 9));
        let mut plan = Plan(vec![rank, daemon, rank, at_message(Victim::Rank, 4)]);
        assert_eq!(plan.next_message(Rank(0)), None);
        assert_eq!(plan.take_tripped(Rank(1)), [rank, daemon]);
        assert_eq!(plan.take_tripped(Rank(1)), [rank]);
        assert_eq!(plan.next_message(Rank(1)), Some(4));
    }
}
