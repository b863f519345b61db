//! Kills that the user asked for with `--kill`.

use std::fmt;
use std::time::Duration;

use undying_protocol::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Rank,
    Daemon,
    Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Since the job started.
    After(Duration),
    /// When the rank has sent this many messages, in a first life or a replay.
    Message(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault {
    pub victim: Victim,
    pub rank: u32,
    pub moment: Moment,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let victim = match self.victim {
            Victim::Rank => "rank",
            Victim::Daemon => "daemon",
            Victim::Snapshot => "snapshot",
        };
        match self.moment {
            Moment::After(time) => write!(f, "{victim}:{}@{time:?}", self.rank),
            Moment::Message(count) => write!(f, "{victim}:{}@msg:{count}", self.rank),
        }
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
        Fault { victim, rank: 1, moment: Moment::Message(count) }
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
