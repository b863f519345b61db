//! The faults of `--kill` and `--mtbf`, for ranks that have only a process to strike.

use std::time::{Duration, Instant};

use signal_hook::consts::{SIGCONT, SIGKILL, SIGSTOP};

use crate::faults::{self, Plan, Rain};
use crate::{Blow, Error, JobSpec, Moment, Victim};

pub struct Blows {
    started: Instant,
    plan: Plan,
    hosts: Vec<(String, Duration)>,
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
                    "with --native a fault is rank:N@TIME or host:NAME@TIME, and not {fault}"
                )));
            }
            faults::check(fault.blow, fault.rank, spec.ranks, false)?;
        }
        let names: Vec<_> = spec.layout.hosts.iter().chain(&spec.layout.spares).collect();
        let known = |(index, time): (usize, _)| (names[index].clone(), time);
        Ok(Blows {
            hosts: faults::hosts_to_strike(spec)?.into_iter().map(known).collect(),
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

    pub fn take_due_hosts(&mut self) -> Vec<String> {
        let now = self.started.elapsed();
        self.hosts.extract_if(.., |&mut (_, time)| time <= now).map(|(host, _)| host).collect()
    }

    pub fn name_missed(&self) {
        faults::name_missed(&self.plan.0, self.hosts.iter().map(|(name, time)| (name, *time)));
    }
}
