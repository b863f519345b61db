//! Carrying out the rung of the ladder that the protocol chooses.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_log::{Seat, Start};
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::{Marks, Report};
use undying_protocol::ladder::{self, JOB_RESTARTS, Rung, Situation};
use undying_protocol::ledger::Ledger;
use undying_tether::VARIABLE;

use super::{Job, Life, Phase};
use crate::Error;
use crate::error::During;
use crate::words::{self, say};

impl Job {
    pub(super) fn start_all(&mut self) -> Result<(), Error> {
        for rank in self.host.ranks() {
            self.arm_trip(rank);
            self.order_start(rank, 0);
            self.start_daemon(rank)?;
        }
        Ok(())
    }

    /// Has the next incarnation started by a stub, a snapshot, or (0) the daemon.
    fn order_start(&mut self, rank: Rank, starter: i32) {
        let member = &mut self.members[rank.index()];
        member.incarnation.0 += 1;
        self.host.orders(rank).set_start(Start { incarnation: member.incarnation, pid: starter });
        self.host.signals(rank).orders.ring_regardless();
        member.daemon.wake();
    }

    /// Brings back a rank whose program is not running. `death` is what to tell the user.
    pub(super) fn recover(&mut self, rank: Rank, death: Option<String>) -> Result<(), Error> {
        let life = self.life(rank);
        life.failed_at = death.is_some().then(Instant::now);
        (life.phase, life.finalized) = (Phase::Running, false);
        if life.wrapper.is_none() && (life.rejoining || life.joined_at.is_none()) {
            // It may have been a wrapper, whose program is still on its way to `MPI_Init`.
            self.kill_processes_of(rank)?;
        }
        self.ring_all();

        let snapshot_usable =
            self.life(rank).snapshot.is_some() && self.host.hold_for_snapshot(rank);
        let situation = Situation {
            snapshot_usable,
            start_usable: !snapshot_usable && self.host.hold_for_start(rank),
            unreplayable: self.host.board(rank).unreplayable.load(SeqCst),
            job_restarts: self.restarts,
        };
        let announce = |point: &str| {
            death.iter().for_each(|death| say(format!("{death}; restarting it from {point}")))
        };
        match ladder::first_sound_rung(situation) {
            Rung::Snapshot => {
                let snapshot = self.life(rank).snapshot.as_ref().expect("it is usable");
                let (pid, marks) = (snapshot.pid, snapshot.marks);
                announce(&format!(
                    "its snapshot of {} ago",
                    words::duration(snapshot.taken.elapsed())
                ));
                self.seek_streams(rank, marks)?;
                self.order_start(rank, pid);
            }
            Rung::Start => {
                announce("the start");
                self.start_from_main(rank)?;
            }
            Rung::Job | Rung::None => {
                let why = match situation.unreplayable {
                    true => "it had done something that cannot be replayed",
                    false => "it has no snapshot that the log still reaches back to",
                };
                self.must_restart = Some(format!(
                    "{}, and {why}",
                    death.unwrap_or(format!("rank {rank} has threads"))
                ));
            }
        }
        Ok(())
    }

    fn start_from_main(&mut self, rank: Rank) -> Result<(), Error> {
        self.discard_snapshot(rank);
        let life = self.life(rank);
        life.rejoining = life.joined_at.is_some();
        let starter = life.wrapper.as_ref().map_or(0, |wrapper| wrapper.stub);
        match life.rejoining {
            true => self.seek_streams(rank, Marks::default())?,
            false => self.rerun_streams(rank)?,
        }
        self.host.board(rank).set_seat(Seat::Open);
        self.order_start(rank, starter);
        Ok(())
    }

    /// Starts the user's command again, wrapper and all.
    pub(super) fn recover_with_wrapper(&mut self, rank: Rank, death: String) -> Result<(), Error> {
        self.kill_processes_of(rank)?;
        let life = self.life(rank);
        (life.wrapper, life.snapshot) = (None, None);
        self.recover(rank, Some(death))
    }

    /// Every process of the rank but its daemon. Some may have outlived an earlier daemon.
    fn processes_of(&self, rank: Rank) -> Vec<i32> {
        let daemon = self.members[rank.index()].daemon.pid;
        let mark = format!("{VARIABLE}={}", self.address(rank));
        let is_marked = |pid: &i32| {
            let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
        };
        let is_daemon = |pid: &i32| self.members.iter().any(|member| member.daemon.pid == *pid);
        let orphans = process::children(process::real_pid())
            .into_iter()
            .filter(|pid| !is_daemon(pid) && is_marked(pid));
        let roots = process::children(daemon).into_iter().chain(orphans);
        roots.flat_map(process::tree).filter(|&pid| process::is_alive(pid)).collect()
    }

    pub(super) fn kill_processes_of(&mut self, rank: Rank) -> Result<(), Error> {
        // A process that moves to a new parent during one pass is found by the next.
        let mut empty_passes = 0;
        while empty_passes < 2 {
            let doomed = self.processes_of(rank);
            empty_passes = if doomed.is_empty() { empty_passes + 1 } else { 0 };
            doomed.iter().copied().for_each(process::kill);
            doomed.into_iter().for_each(process::await_end);
        }
        self.host.board(rank).stub.store(0, SeqCst);
        self.read_reports()?;
        self.backlog.retain(|signed| {
            signed.rank != rank || matches!(signed.report, Report::DaemonReady { .. })
        });
        Ok(())
    }

    /// Rung 4: every rank goes back to `main`, and the files to what they were.
    pub(super) fn restart_job_if_needed(&mut self) -> Result<(), Error> {
        let Some(reason) = self.must_restart.clone().filter(|_| self.ending.is_none()) else {
            return Ok(());
        };
        process::kill_descendants();
        self.read_reports()?;
        self.backlog.clear();
        if ladder::first_sound_rung(Situation { job_restarts: self.restarts, ..Default::default() })
            == Rung::None
        {
            self.fail(
                None,
                1,
                format!("{reason}; the job has been restarted {JOB_RESTARTS} times, and stops"),
            );
            return Ok(());
        }
        let rollback = match undying_undo::roll_back(&self.job_dir.path) {
            Ok(rollback) => rollback,
            Err(error) => {
                self.fail(
                    None,
                    1,
                    format!("{reason}; the job cannot be restarted, because {error}"),
                );
                return Ok(());
            }
        };
        self.restarts += 1;
        say(format!("{reason}; restarting the whole job ({} of {JOB_RESTARTS})", self.restarts));
        if let Some(displaced) = rollback.displaced {
            say(format!("the files that the job had written are kept in {}", displaced.display()));
        }
        if rollback.had_children {
            self.notice("processes that the ranks had started will run again".into());
        }
        for rank in self.host.ranks() {
            *self.life(rank) = Life::default();
            self.rerun_streams(rank)?;
        }
        self.host.erase().and_then(|()| self.spill.set_len(0)).during("empty the log")?;
        (self.must_restart, self.late_failure) = (None, None);
        self.start_all()
    }
}
