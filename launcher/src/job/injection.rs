//! Landing the faults of `--kill`, `--mtbf` and `undying kill`.

use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;
use rustix::process::{Signal, pidfd_send_signal};
use undying_os::{descriptor, process};
use undying_protocol::Rank;
use undying_protocol::control::{AnswerPipe, Blow, Marks};

use super::{Job, Phase};
use crate::error::During;
use crate::faults::{Plan, Rain};
use crate::words::{self, say};
use crate::{Error, JobSpec, Tally, Transport, Victim};

/// A fault whose victim is just being restarted is tried again after this.
const RETRY: Duration = Duration::from_millis(1);

pub(super) struct Injector {
    plan: Plan,
    rain: Option<Rain>,
    /// Processes that were paused, and when each goes on.
    paused: Vec<(OwnedFd, Instant)>,
    landed: u64,
    tally: Option<PathBuf>,
}

impl Injector {
    pub fn new(spec: &JobSpec) -> Result<Injector, Error> {
        for fault in &spec.faults {
            check(fault.blow, fault.rank, spec.ranks, spec.transport)?;
        }
        Ok(Injector {
            plan: Plan(spec.faults.clone()),
            rain: spec.mtbf.map(|mtbf| Rain::new(mtbf, spec.seed, spec.ranks)),
            paused: Vec::new(),
            landed: 0,
            tally: spec.tally.clone(),
        })
    }

    pub fn next_deadline(&self, started: Instant) -> Option<Instant> {
        let first =
            self.plan.next_time().into_iter().chain(self.rain.as_ref().map(Rain::due)).min();
        let fault = first.and_then(|time| started.checked_add(time));
        let fault = fault.map(|due| due.max(Instant::now() + RETRY));
        self.paused.iter().map(|&(_, until)| until).chain(fault).min()
    }
}

/// Refuses a blow that could never land.
pub(crate) fn check(blow: Blow, rank: u32, ranks: u32, transport: Transport) -> Result<(), Error> {
    match blow {
        _ if rank >= ranks => Err(Error::NoSuchRank { rank, ranks }),
        Blow::Cut if transport != Transport::Tcp => Err(Error::NoLinks),
        _ => Ok(()),
    }
}

impl Job {
    pub(super) fn arm_trip(&self, rank: Rank) {
        let count = self.injector.plan.next_message(rank).unwrap_or(0);
        self.host.orders(rank).trip_at.store(count, SeqCst);
    }

    /// The victim's process, unless it has none just now.
    pub(super) fn pid_of(&self, victim: Victim, rank: Rank) -> Option<i32> {
        let member = &self.members[rank.index()];
        let pid = match victim {
            Victim::Rank => self.current_process(rank)?,
            Victim::Daemon => member.daemon.pid,
            Victim::Snapshot => member.life.snapshot.as_ref()?.pid,
        };
        (pid != member.last_victim && process::is_alive(pid)).then_some(pid)
    }

    /// The process that was hit.
    fn strike(&mut self, blow: Blow, rank: Rank) -> Option<i32> {
        let pid = self.pid_of(blow.victim(), rank)?;
        match blow {
            Blow::Kill(_) => {
                self.member(rank).last_victim = pid;
                process::kill(pid);
            }
            Blow::Pause(victim, time) => {
                let process = process::watch(pid).ok()?;
                pidfd_send_signal(&process, Signal::STOP).ok()?;
                say(format!(
                    "pausing {} for {}",
                    words::who(victim, rank, pid),
                    words::duration(time)
                ));
                self.injector
                    .paused
                    .extend(Instant::now().checked_add(time).map(|end| (process, end)));
            }
            Blow::Cut => {
                say(format!("cutting the connections of rank {rank}"));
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
            if self.strike(fault.blow, Rank(fault.rank)).is_none() {
                self.injector.plan.0.push(fault);
            }
        }
        // A failed job's wrappers are left in peace to deal with the failure.
        let drop = self.injector.rain.as_mut().and_then(|rain| rain.take_due(elapsed));
        if let Some((victim, rank)) = drop.filter(|_| self.ending.is_none()) {
            self.strike(Blow::Kill(victim), rank);
        }
    }

    /// The rank has stopped just after a send, and waits to hear whether it lives.
    pub(super) fn inject_at_message(&mut self, rank: Rank) {
        let faults = self.injector.plan.take_tripped(rank);
        self.arm_trip(rank);
        for fault in &faults {
            if self.strike(fault.blow, rank).is_none() {
                say(format!("--kill {fault} did not happen: there was no such process"));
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

    pub(super) fn account_for_faults(&self, code: u8) -> Result<(), Error> {
        for fault in self.injector.plan.0.iter().filter(|_| code == 0) {
            say(format!("--kill {fault} did not happen: the job ended first"));
        }
        let Some(path) = &self.injector.tally else { return Ok(()) };
        let boards = || self.host.ranks().map(|rank| self.host.board(rank));
        let tally = Tally {
            sends: boards().map(|board| board.sends.load(SeqCst)).collect(),
            // The first round is the one that `MPI_Init` schedules.
            had_snapshots: boards().all(|board| board.snapshot_rounds.load(SeqCst) > 1),
            completed: self.members.iter().all(|member| member.life.phase == Phase::Done),
            landed: self.injector.landed,
            job_restarts: self.restarts,
        };
        tally.write(path).during(format!("write {path:?}"))
    }
}
