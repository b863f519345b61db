//! The faults of `--kill` and `--mtbf`, for ranks that have only a process to strike.

use std::time::{Duration, Instant};

use signal_hook::consts::{SIGCONT, SIGKILL, SIGSTOP};

use crate::faults::{Plan, Rain};
use crate::words::say;
use crate::{Blow, Error, JobSpec, Moment, Victim};

pub struct Blows {
    started: Instant,
    plan: Plan,
    rain: Option<Rain>,
    /// Ranks that were paused, and when each goes on.
    paused: Vec<(u32, Duration)>,
}

impl Blows {
    pub fn new(spec: &JobSpec) -> Result<Blows, Error> {
        for fault in &spec.faults {
            let is_for_rank =
                matches!(fault.blow, Blow::Kill(Victim::Rank) | Blow::Pause(Victim::Rank, _));
            if !is_for_rank || matches!(fault.moment, Moment::Message(_)) {
                return Err(Error::Usage(format!(
                    "with --native a fault is rank:N@TIME, and not {fault}"
                )));
            } else if fault.rank >= spec.ranks {
                return Err(Error::NoSuchRank { rank: fault.rank, ranks: spec.ranks });
            }
        }
        Ok(Blows {
            started: Instant::now(),
            plan: Plan(spec.faults.clone()),
            rain: spec.mtbf.map(|mtbf| Rain::new(mtbf, spec.seed, spec.ranks)),
            paused: Vec::new(),
        })
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let planned = self.plan.next_time().into_iter().chain(self.rain.as_ref().map(Rain::due));
        self.started.checked_add(planned.chain(self.paused.iter().map(|&(_, end)| end)).min()?)
    }

    /// The ranks that are to get a signal now, with the signal.
    pub fn take_due(&mut self) -> Vec<(u32, i32)> {
        let now = self.started.elapsed();
        let resumed = self.paused.extract_if(.., |&mut (_, end)| end <= now);
        let mut due: Vec<_> = resumed.map(|(rank, _)| (rank, SIGCONT)).collect();
        for fault in self.plan.take_due(now) {
            let pause = if let Blow::Pause(_, time) = fault.blow { Some(time) } else { None };
            self.paused.extend(pause.map(|time| (fault.rank, now.saturating_add(time))));
            due.push((fault.rank, if pause.is_some() { SIGSTOP } else { SIGKILL }));
        }
        let drop = self.rain.as_mut().and_then(|rain| rain.take_due(now));
        due.extend(drop.map(|(_, rank)| (rank.0, SIGKILL)));
        due
    }

    pub fn account(&self, succeeded: bool) {
        for fault in self.plan.0.iter().filter(|_| succeeded) {
            say(format!("--kill {fault} did not happen: the job ended first"));
        }
    }
}
