//! Choosing a run's faults.
//!
//! Most are tied to a message, so that the same plan hits the same place on any machine.

use std::time::Duration;

use fastrand::Rng;
use undying_launcher::{Blow, Fault, Moment, Tally, Transport, Victim};

const MOST_PATTERNS: usize = 3;
/// A second kill comes at most this many messages before the first: a replay from a snapshot
/// might never send an earlier one.
const REPLAY_REACH: u64 = 16;
const LONGEST_PAUSE_MS: u64 = 100;

#[derive(Clone, Copy)]
enum Pattern {
    Rank,
    Daemon,
    RankAndDaemon,
    TwoRanks,
    DuringReplay,
    Pause,
    Cut,
    Snapshot,
    /// Reaches the places between messages.
    Timed,
}

/// What the clean run showed of the job.
pub struct Profile<'t> {
    pub tally: &'t Tally,
    pub time: Duration,
    pub transport: Transport,
}

impl Profile<'_> {
    fn patterns(&self) -> Vec<Pattern> {
        use Pattern::*;
        let mut patterns = vec![Rank, Daemon, RankAndDaemon, TwoRanks, DuringReplay, Pause, Timed];
        patterns.extend((self.transport == Transport::Tcp).then_some(Cut));
        patterns.extend(self.tally.had_snapshots.then_some(Snapshot));
        patterns
    }

    /// The message that `rank` sends this far through the run, if it sends any.
    fn message(&self, rank: u32, fraction: f64) -> Option<u64> {
        let sends = self.tally.sends[rank as usize];
        (sends > 0).then(|| sends.min(1 + (fraction * sends as f64) as u64))
    }

    /// No rank is in two patterns, since a rank's faults wait for one another.
    pub fn plan(&self, random: &mut Rng) -> Vec<Fault> {
        let mut spare: Vec<u32> = (0..self.tally.sends.len() as u32).collect();
        random.shuffle(&mut spare);
        let (patterns, mut faults) = (self.patterns(), Vec::new());
        for _ in 0..random.usize(1..=MOST_PATTERNS) {
            let pattern = patterns[random.usize(..patterns.len())];
            let fraction = random.f64();
            let ranks = if matches!(pattern, Pattern::TwoRanks) { 2 } else { 1 };
            for rank in std::iter::from_fn(|| spare.pop()).take(ranks) {
                faults.extend(self.faults(pattern, rank, fraction, random));
            }
        }
        faults
    }

    fn faults(&self, pattern: Pattern, rank: u32, fraction: f64, random: &mut Rng) -> Vec<Fault> {
        let [kill_rank, kill_daemon] = [Victim::Rank, Victim::Daemon].map(Blow::Kill);
        let timed = || {
            let time = Duration::from_millis(self.time.mul_f64(0.9 * fraction).as_millis() as u64);
            vec![Fault { blow: kill_rank, rank, moment: Moment::After(time) }]
        };
        let Some(count) = self.message(rank, fraction) else { return timed() };
        let at = |blow, count| Fault { blow, rank, moment: Moment::Message(count) };
        match pattern {
            Pattern::Rank | Pattern::TwoRanks => vec![at(kill_rank, count)],
            Pattern::Daemon => vec![at(kill_daemon, count)],
            Pattern::RankAndDaemon => vec![at(kill_rank, count), at(kill_daemon, count)],
            Pattern::DuringReplay => {
                let again = count - random.u64(..count.min(REPLAY_REACH));
                vec![at(kill_rank, count), at(kill_rank, again)]
            }
            Pattern::Pause => {
                let victim = if random.bool() { Victim::Rank } else { Victim::Daemon };
                let time = Duration::from_millis(random.u64(1..=LONGEST_PAUSE_MS));
                vec![at(Blow::Pause(victim, time), count)]
            }
            Pattern::Cut => vec![at(Blow::Cut, count)],
            Pattern::Snapshot => vec![at(Blow::Kill(Victim::Snapshot), count)],
            Pattern::Timed => timed(),
        }
    }
}

/// Drops every fault without which the plan still fails.
pub fn shrink<E>(
    mut plan: Vec<Fault>,
    mut fails: impl FnMut(&[Fault]) -> Result<bool, E>,
) -> Result<Vec<Fault>, E> {
    for index in (0..plan.len()).rev() {
        let smaller = [&plan[..index], &plan[index + 1..]].concat();
        if !smaller.is_empty() && fails(&smaller)? {
            plan = smaller;
        }
    }
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plans(sends: &[u64], transport: Transport) -> Vec<Vec<Fault>> {
        let tally = Tally { sends: sends.to_vec(), had_snapshots: true, ..Tally::default() };
        let profile = Profile { tally: &tally, time: Duration::from_secs(1), transport };
        (0..500).map(|seed| profile.plan(&mut Rng::with_seed(seed))).collect()
    }

    #[test]
    fn every_fault_is_one_that_the_job_reaches() {
        let sends = [0, 1, 50, 9000];
        for plan in plans(&sends, Transport::Auto) {
            assert!(!plan.is_empty());
            for Fault { blow, rank, moment } in plan {
                assert_ne!(blow, Blow::Cut);
                assert!(match moment {
                    Moment::Message(count) => (1..=sends[rank as usize]).contains(&count),
                    Moment::After(time) => time < Duration::from_secs(1),
                });
            }
        }
    }

    #[test]
    fn every_kind_of_fault_comes_up() {
        let typed: String =
            plans(&[99; 4], Transport::Tcp).concat().iter().map(Fault::to_string).collect();
        for kind in ["rank:", "daemon:", "snapshot:", "link:", "pause=", "@msg:"] {
            assert!(typed.contains(kind), "{kind}");
        }
    }

    #[test]
    fn shrinking_keeps_just_the_faults_that_fail_together() {
        let cut = |rank| Fault { blow: Blow::Cut, rank, moment: Moment::Message(1) };
        let needed = [cut(1), cut(3)];
        let fails = |plan: &[Fault]| Ok::<_, ()>(needed.iter().all(|fault| plan.contains(fault)));
        assert_eq!(shrink((0..5).map(cut).collect(), fails), Ok(needed.to_vec()));
    }
}
