//! What it means when a process of the job ends.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;

use signal_hook::consts::SIGKILL;
use undying_os::{machine, process};
use undying_protocol::Rank;
use undying_protocol::ladder::Death;

use super::{Agent, State};
use crate::Error;
use crate::messages::Phase;
use crate::status::{KILLED_UNDER_SHELL, describe, exit_code, is_sent_by_others};

impl Agent {
    /// Reaps daemons, and the processes that a dead daemon left to the agent.
    pub(super) fn reap_children(&mut self) -> Result<(), Error> {
        let mut ended = Vec::new();
        while process::reap(|pid, status| ended.push((pid, ExitStatus::from_raw(status)))) {}
        if ended.is_empty() {
            return Ok(());
        }
        // Whatever they reported before they died comes first.
        self.handle_reports()?;
        // A sleeper whose bell a dead process had disarmed would never be woken.
        self.ring_all();
        for (pid, status) in ended {
            for rank in self.ranks() {
                if self.state == State::Stalled {
                    return Ok(());
                } else if pid != self.member(rank).daemon.pid {
                    self.process_ended(rank, pid, status)?;
                } else if self.state == State::Running {
                    self.daemon_ended(rank, status)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn ring_all(&self) {
        self.members.keys().for_each(|&rank| self.host.signals(rank).messages.ring_regardless());
    }

    pub(super) fn check_stubs(&mut self) -> Result<(), Error> {
        for rank in self.ranks() {
            let stub = self.stub_of(rank);
            if let Some(stub) =
                stub.filter(|&stub| self.awaits_release(rank) && !process::is_alive(stub))
            {
                self.recover_with_wrapper(
                    rank,
                    format!("the stub of rank {rank} (pid {stub}) was killed"),
                )?;
            }
        }
        Ok(())
    }

    fn awaits_release(&self, rank: Rank) -> bool {
        self.state == State::Running && !self.host.orders(rank).released.load(SeqCst)
    }

    /// The process that runs, or is about to run, the rank's program.
    pub(super) fn current_process(&self, rank: Rank) -> Option<i32> {
        let (member, started) = (&self.members[&rank], self.host.board(rank).started());
        (member.life.phase == Phase::Running && started.incarnation == member.incarnation)
            .then_some(started.pid)
    }

    /// A pid that is none of the rank's is ignored: an orphan, or a death that was reported twice.
    pub(super) fn process_ended(
        &mut self,
        rank: Rank,
        pid: i32,
        status: ExitStatus,
    ) -> Result<(), Error> {
        let life = self.life(rank);
        if life
            .wrapper
            .as_mut()
            .and_then(|wrapper| wrapper.root.take_if(|root| *root == pid))
            .is_some()
        {
            self.wrapper_ended(rank, pid, status)
        } else if self.state == State::Failing || self.writer_ended(rank, pid, status) {
            Ok(())
        } else if self.life(rank).snapshot.take_if(|snapshot| snapshot.pid == pid).is_some() {
            self.snapshot_ended(rank, pid, status)
        } else if self.current_process(rank) == Some(pid) {
            self.forward_output(rank)?;
            self.program_ended(rank, pid, status)
        } else {
            Ok(())
        }
    }

    fn wrapper_ended(&mut self, rank: Rank, pid: i32, status: ExitStatus) -> Result<(), Error> {
        let who = format!("the wrapper of rank {rank} (pid {pid})");
        if !self.awaits_release(rank) {
            self.forward_output(rank)?;
            self.finish(rank, &who, exit_code(status));
        } else if status.signal().is_some() || status.code() == Some(KILLED_UNDER_SHELL) {
            return self.recover_with_wrapper(rank, format!("{who} {}", describe(status)));
        } else if !status.success() && !self.is_being_terminated() {
            self.fail(None, exit_code(status), format!("{who} {}", describe(status)));
        }
        Ok(())
    }

    fn snapshot_ended(&mut self, rank: Rank, pid: i32, status: ExitStatus) -> Result<(), Error> {
        let death = format!("the snapshot of rank {rank} (pid {pid}) {}", describe(status));
        let (board, incarnation) = (self.host.board(rank), self.members[&rank].incarnation);
        // If it was about to start an incarnation, taking that number shuts out a late copy.
        if self.host.orders(rank).start().pid == pid
            && board.begin(undying_log::Start { incarnation, pid: 0 })
        {
            return self.recover(rank, Some(death));
        }
        self.witness.snapshot_gone(rank);
        self.say(format!("{death}; asking for a new one"));
        self.host.signals(rank).snapshot_wanted.store(true, SeqCst);
        self.host.signals(rank).messages.ring();
        Ok(())
    }

    fn program_ended(&mut self, rank: Rank, pid: i32, status: ExitStatus) -> Result<(), Error> {
        let board = self.host.board(rank);
        let (progress, joined) =
            (board.sends.load(SeqCst), board.seat() != undying_log::Seat::Open);
        let self_inflicted = board.self_inflicted.swap(false, SeqCst);
        if board.thawing.load(SeqCst) && status.signal().is_some_and(|it| !is_sent_by_others(it)) {
            return self.image_refused(rank, &format!("it {} as it was loaded", describe(status)));
        }
        let death = match status.signal() {
            Some(SIGKILL) if self.kernel_has_killed() => Death::OutOfMemory,
            Some(signal) if is_sent_by_others(signal) && !self_inflicted => Death::Killed,
            Some(signal) => Death::Crashed { signal },
            // A script whose program was killed before it had a stub. Or it chose this code.
            None if !joined && status.code() == Some(KILLED_UNDER_SHELL) => {
                Death::Crashed { signal: SIGKILL }
            }
            None => {
                self.program_exited(rank, exit_code(status));
                return Ok(());
            }
        };
        let cause = if death == Death::OutOfMemory { " for lack of memory" } else { "" };
        let what = format!("rank {rank} (pid {pid}) {}{cause}", describe(status));
        match self.member(rank).deaths.judge(death, progress) {
            Ok(()) => self.recover(rank, Some(what)),
            Err(hopeless) => {
                self.fail(Some(rank), exit_code(status), format!("{what}: {hopeless}"));
                Ok(())
            }
        }
    }

    /// Whether the kernel has killed some process for memory that is not accounted for yet.
    fn kernel_has_killed(&mut self) -> bool {
        let kills = machine::out_of_memory_kills();
        std::mem::replace(&mut self.out_of_memory_kills, kills) < kills
    }
}
