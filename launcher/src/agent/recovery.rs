//! Carrying out the rung of the ladder that the protocol chooses.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_log::{Seat, Start};
use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::{Marks, Report};
use undying_protocol::ladder::{self, Rung, Situation};
use undying_protocol::ledger::Ledger;
use undying_record::format::Event;
use undying_tether::VARIABLE;

use super::Agent;
use crate::Error;
use crate::messages::{Phase, Up};
use crate::{rollback, words};

impl Agent {
    pub(super) fn start(&mut self, rank: Rank) -> Result<(), Error> {
        self.arm_trip(rank);
        self.order_start(rank, 0);
        self.start_daemon(rank)
    }

    /// Has the next incarnation started by a stub, a snapshot, or (0) the daemon.
    fn order_start(&mut self, rank: Rank, starter: i32) {
        self.member(rank).incarnation.0 += 1;
        let member = &self.members[&rank];
        self.host.orders(rank).set_start(Start { incarnation: member.incarnation, pid: starter });
        self.host.signals(rank).orders.ring_regardless();
        member.daemon.wake();
    }

    /// Brings back a rank whose program is not running. `death` is what to tell the user.
    pub(super) fn recover(&mut self, rank: Rank, death: Option<String>) -> Result<(), Error> {
        let life = self.life(rank);
        life.failed_at = death.is_some().then(Instant::now).or(life.failed_at);
        (life.phase, life.finalized) = (Phase::Running, false);
        if life.wrapper.is_none() && (life.rejoining || life.joined_at.is_none()) {
            // It may have been a wrapper, whose program is still on its way to `MPI_Init`.
            self.kill_processes_of(rank)?;
        }
        if death.is_some() {
            self.life(rank).piped = self.piped_streams(rank, self.stub_of(rank));
        }
        self.ring_all();
        self.life(rank).snapshot.take_if(|snapshot| !process::is_alive(snapshot.pid));
        self.host.board(rank).stub_wanted.store(false, SeqCst);

        let life = &self.members[&rank].life;
        let checkpoint = life.checkpoint.as_ref().map(|taken| taken.checkpoint.recovery_point());
        let situation = Situation {
            unreplayable: self.host.board(rank).unreplayable.load(SeqCst),
            ..self.host.hold_for_best(
                rank,
                life.snapshot.is_some(),
                checkpoint,
                !life.start_is_unsound,
            )
        };
        let uplink = self.uplink.clone();
        let announce = |point: &str| {
            death.iter().for_each(|it| uplink(Up::Say(format!("{it}; restarting it from {point}"))))
        };
        let rung = ladder::first_sound_rung(situation);
        self.note_failure(rank, death.clone(), rung);
        match rung {
            Rung::Snapshot => {
                let snapshot = self.life(rank).snapshot.as_ref().expect("it is usable");
                let (pid, marks) = (snapshot.pid, snapshot.marks);
                announce(&format!(
                    "its snapshot of {} ago",
                    words::duration(snapshot.taken.elapsed())
                ));
                let life = self.life(rank);
                // Without a wrapper its later commands would never run, so that comes first.
                let lacks_stub = life.lacks_stub;
                life.rejoining = lacks_stub;
                self.seek_streams(rank, if lacks_stub { Marks::default() } else { marks })?;
                if lacks_stub {
                    self.host.board(rank).stub_wanted.store(true, SeqCst);
                    self.host.board(rank).set_seat(Seat::Open);
                }
                self.order_start(rank, if lacks_stub { 0 } else { pid });
            }
            Rung::Checkpoint => {
                let taken = self.life(rank).checkpoint.as_ref().expect("it is usable");
                announce(&format!("its {}", taken.checkpoint.name()));
                self.prepare_jump(rank)?;
                self.start_from_main(rank);
            }
            Rung::Start => {
                announce("the start");
                let life = self.life(rank);
                life.rejoining = life.joined_at.is_some();
                match life.rejoining {
                    true => self.seek_streams(rank, Marks::default())?,
                    false => self.rerun_streams(rank)?,
                }
                self.start_from_main(rank);
            }
            Rung::Job | Rung::None => {
                let why = match situation.unreplayable {
                    true => "it had done something that cannot be replayed",
                    false => "it has no snapshot or checkpoint that the log still reaches back to",
                };
                let death = death.unwrap_or(format!("rank {rank} has threads"));
                self.restart_job(format!("{death}, and {why}"), false);
            }
        }
        Ok(())
    }

    /// A restart of the whole job is noted when it happens.
    fn note_failure(&mut self, rank: Rank, cause: Option<String>, rung: Rung) {
        let snapshot = self.life(rank).snapshot.as_ref().map(|snapshot| snapshot.taken.elapsed());
        let (rung, lost) = match rung {
            Rung::Snapshot => (1, snapshot),
            Rung::Checkpoint => (2, None),
            Rung::Start => (3, Some(self.started.elapsed())),
            Rung::Job | Rung::None => return,
        };
        cause
            .into_iter()
            .for_each(|cause| self.witness.add(Event::Failed { rank, cause, rung, lost }));
    }

    /// Has the next incarnation load its newest checkpoint if that is an image, and else replay its
    /// prologue and then jump there.
    pub(super) fn prepare_jump(&mut self, rank: Rank) -> Result<(), Error> {
        self.abandon_image(rank);
        let from_line = self.host.board(rank).from_line.load(SeqCst);
        let life = self.life(rank);
        let taken = life.checkpoint.clone().expect("the caller chose it");
        let is_image = taken.checkpoint.is_image;
        (life.rejoining, life.jumping) = (true, true);
        // A process that has jumped does not write the journal that one from `main` would read.
        life.start_is_unsound |= from_line || !is_image;
        self.host.orders(rank).checkpoint.store(taken.serial, SeqCst);
        self.host.board(rank).jumping.store(!is_image, SeqCst);
        self.host.board(rank).thawing.store(is_image, SeqCst);
        self.seek_streams(rank, Marks::default())
    }

    pub(super) fn stub_of(&self, rank: Rank) -> Option<i32> {
        self.members[&rank].life.wrapper.as_ref().map(|wrapper| wrapper.stub)
    }

    fn start_from_main(&mut self, rank: Rank) {
        self.discard_snapshot(rank);
        let starter = self.stub_of(rank).unwrap_or(0);
        self.host.board(rank).set_seat(Seat::Open);
        self.order_start(rank, starter);
    }

    /// Starts the user's command again, wrapper and all.
    pub(super) fn recover_with_wrapper(&mut self, rank: Rank, death: String) -> Result<(), Error> {
        if self.is_being_terminated() {
            self.life(rank).wrapper = None;
            return Ok(());
        }
        let snapshot = self.life(rank).snapshot.as_ref().map(|snapshot| snapshot.pid);
        if self.piped_streams(rank, snapshot).contains(&true) {
            self.discard_snapshot(rank);
        }
        self.kill_processes_of(rank)?;
        let life = self.life(rank);
        (life.wrapper, life.lacks_stub) = (None, true);
        self.recover(rank, Some(death))
    }

    /// Every process of the rank but its daemon and its snapshot. Some may have outlived an earlier daemon.
    fn processes_of(&self, rank: Rank) -> Vec<i32> {
        let daemon = self.members[&rank].daemon.pid;
        let mark = format!("{VARIABLE}={}", self.address(rank));
        let is_marked = |pid: &i32| {
            let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == mark.as_bytes())
        };
        let is_daemon = |pid: &i32| self.members.values().any(|member| member.daemon.pid == *pid);
        let orphans = process::children(process::real_pid())
            .into_iter()
            .filter(|pid| !is_daemon(pid) && is_marked(pid));
        let roots = process::children(daemon).into_iter().chain(orphans);
        let snapshot = self.members[&rank].life.snapshot.as_ref().map(|snapshot| snapshot.pid);
        roots
            .flat_map(process::tree)
            .filter(|&pid| Some(pid) != snapshot && process::is_alive(pid))
            .collect()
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
        if rollback::has_background_process(&self.store.0, rank) {
            self.host.board(rank).unreplayable.store(true, SeqCst);
        }
        self.abandon_image(rank);
        self.host.board(rank).stub.store(0, SeqCst);
        self.read_reports()?;
        self.backlog.retain(|signed| {
            signed.rank != rank
                || matches!(signed.report, Report::DaemonReady { .. } | Report::Rerouted { .. })
        });
        Ok(())
    }
}
