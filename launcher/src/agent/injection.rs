//! Landing the faults of `--kill`, `--mtbf` and `undying kill`.

use std::os::fd::OwnedFd;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::{Signal, pidfd_send_signal};
use undying_os::{descriptor, process};
use undying_protocol::Rank;
use undying_protocol::control::{AnswerPipe, Blow, Marks};

use super::{Agent, State};
use crate::faults::{Plan, Rain};
use crate::messages::{Briefing, Up};
use crate::words;
use crate::{Fault, Victim};

/// A fault whose victim is just being restarted is tried again after this.
const RETRY: Duration = Duration::from_millis(1);

pub(super) struct Injector {
    plan: Plan,
    rain: Option<Rain>,
    /// Processes that were paused, and when each goes on.
    paused: Vec<(OwnedFd, Instant)>,
    pub landed: u64,
}

impl Injector {
    /// Every host draws the same random kills, and lands those that are its own.
    pub fn new(briefing: &Briefing) -> Injector {
        let rain = briefing.rain.map(|(mtbf, seed)| Rain::new(mtbf, seed, briefing.settings.ranks));
        Injector { plan: Plan(Vec::new()), rain, paused: Vec::new(), landed: 0 }
    }

    /// Replaces the faults that are planned for `ranks`.
    pub fn plan_for(&mut self, ranks: &[Rank], faults: &[Fault]) {
        let is_theirs = |fault: &Fault| ranks.contains(&Rank(fault.rank));
        self.plan.0.retain(|fault| !is_theirs(fault));
        self.plan.0.extend(faults.iter().copied().filter(is_theirs));
    }

    pub fn next_deadline(&self, started: Instant) -> Option<Instant> {
        let first =
            self.plan.next_time().into_iter().chain(self.rain.as_ref().map(Rain::due)).min();
        let fault = first.and_then(|time| started.checked_add(time));
        let fault = fault.map(|due| due.max(Instant::now() + RETRY));
        self.paused.iter().map(|&(_, until)| until).chain(fault).min()
    }
}

impl Agent {
    pub(super) fn arm_trip(&self, rank: Rank) {
        let count = self.injector.plan.next_message(rank).unwrap_or(0);
        self.host.orders(rank).trip_at.store(count, SeqCst);
    }

    /// The victim's process, unless it has none just now.
    pub(super) fn pid_of(&self, victim: Victim, rank: Rank) -> Option<i32> {
        let member = self.members.get(&rank)?;
        let pid = match victim {
            Victim::Rank => self.current_process(rank)?,
            Victim::Daemon => member.daemon.pid,
            Victim::Snapshot => member.life.snapshot.as_ref()?.pid,
        };
        (pid != member.last_victim && process::is_alive(pid)).then_some(pid)
    }

    /// The process that was hit.
    pub(super) fn strike(&mut self, blow: Blow, rank: Rank) -> Option<i32> {
        let pid = self.pid_of(blow.victim(), rank)?;
        match blow {
            Blow::Kill(_) => {
                self.member(rank).last_victim = pid;
                process::kill(pid);
            }
            Blow::Pause(victim, time) => {
                let process = process::watch(pid).ok()?;
                pidfd_send_signal(&process, Signal::STOP).ok()?;
                self.say(format!(
                    "pausing {} for {}",
                    words::who(victim, rank, pid),
                    words::duration(time)
                ));
                self.injector
                    .paused
                    .extend(Instant::now().checked_add(time).map(|end| (process, end)));
            }
            Blow::Cut => {
                self.say(format!("cutting the connections of rank {rank}"));
                self.host.signals(rank).cut_wanted.store(true, SeqCst);
                self.member(rank).daemon.wake();
            }
        }
        self.injector.landed += 1;
        Some(pid)
    }

    pub(super) fn inject_due_faults(&mut self) {
        let now = Instant::now();
        for (process, _) in self.injector.paused.extract_if(.., |&mut (_, until)| until <= now) {
            let _ = pidfd_send_signal(process, Signal::CONT);
        }
        let elapsed = now - self.started;
        for fault in self.injector.plan.take_due(elapsed) {
            match self.strike(fault.blow, Rank(fault.rank)) {
                Some(_) => self.tell(Up::Landed(fault)),
                None => self.injector.plan.0.push(fault),
            }
        }
        // A failed job's wrappers are left in peace to deal with the failure.
        let drop = self.injector.rain.as_mut().and_then(|rain| rain.take_due(elapsed));
        if let Some((victim, rank)) = drop.filter(|_| self.state == State::Running) {
            self.strike(Blow::Kill(victim), rank);
        }
    }

    /// The rank has stopped just after a send, and waits to hear whether it lives.
    pub(super) fn inject_at_message(&mut self, rank: Rank) {
        let faults = self.injector.plan.take_tripped(rank);
        self.arm_trip(rank);
        for fault in &faults {
            self.tell(Up::Landed(*fault));
            if self.strike(fault.blow, rank).is_none() {
                self.say(format!("--kill {fault} did not happen: there was no such process"));
            }
        }
        if faults.iter().all(|fault| fault.blow != Blow::Kill(Victim::Rank)) {
            self.answer(rank, Marks::default());
        }
    }

    /// Strikes for `undying kill`, and writes the pid that was hit, or 0, to the asker's pipe.
    pub(super) fn inject_on_request(&mut self, blow: Blow, rank: Rank, asker: AnswerPipe) {
        // An asker that has given up gets no late blow.
        let AnswerPipe { pid, descriptor, inode } = asker;
        let target = std::fs::read_link(format!("/proc/{pid}/fd/{descriptor}"));
        if target.is_ok_and(|target| target.as_os_str() == format!("pipe:[{inode}]").as_str())
            && let Ok(pipe) = descriptor::reopen(pid, descriptor, OFlags::WRONLY | OFlags::NONBLOCK)
        {
            let _ = rustix::io::write(pipe, &self.strike(blow, rank).unwrap_or(0).to_le_bytes());
        }
    }
}
