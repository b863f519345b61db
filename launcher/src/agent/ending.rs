//! How a host's ranks end. Until every program of the job is through, each log stays, and no
//! wrapper goes on to its later commands.

use std::sync::atomic::Ordering::SeqCst;

use undying_log::Seat;
use undying_os::process;
use undying_protocol::Rank;

use super::{Agent, State};
use crate::Error;
use crate::messages::{Phase, Reply, Stopped, Up};

impl Agent {
    /// Ends the job with `code`. The wrapper of a `culprit` gets to see that code first.
    pub(super) fn fail(&mut self, culprit: Option<Rank>, code: u8, reason: String) {
        if std::mem::replace(&mut self.state, State::Failing) == State::Failing {
            return;
        }
        let awaited = culprit.filter(|&rank| self.life(rank).wrapper.is_some());
        if let Some(culprit) = awaited {
            self.halt();
            self.release(culprit, code);
        }
        let is_running = |rank: &Rank| self.members[rank].life.wrapper.as_ref()?.root;
        let awaited = awaited.filter(|rank| is_running(rank).is_some());
        self.tell(Up::Failed { culprit, awaited, code, reason });
    }

    /// Whatever the launcher has asked may now go unanswered: it stops waiting for a failed job.
    pub(super) fn fail_on(&mut self, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            self.fail(None, error.exit_code(), error.to_string());
        }
    }

    /// Takes rung 4, which is the launcher's.
    pub(super) fn restart_job(&mut self, reason: String, in_prologue: bool) {
        if self.state == State::Running {
            self.state = State::Stalled;
            self.tell(Up::MustRestart { reason, in_prologue });
        }
    }

    pub(super) fn halt(&mut self) {
        self.state = State::Failing;
        self.members.keys().filter_map(|&rank| self.current_process(rank)).for_each(process::kill);
    }

    pub(super) fn stop(&mut self) -> Result<(), Error> {
        process::kill_descendants();
        let outcome = self.read_reports();
        let outcome =
            outcome.and(self.ranks().into_iter().try_for_each(|it| self.forward_output(it)));
        self.backlog.clear();
        self.new_listeners.clear();
        (self.state, self.fencing) = (State::Stalled, None);
        let boards = || self.members.keys().map(|&rank| (rank, self.host.board(rank)));
        self.tell(Up::Reply(Reply::Stopped(Stopped {
            was_catching_up: boards()
                .any(|(_, board)| board.from_line.load(SeqCst) && !board.moved.load(SeqCst)),
            sends: boards().map(|(rank, board)| (rank, board.sends.load(SeqCst))).collect(),
            // The first round is the one that `MPI_Init` schedules.
            had_snapshots: boards().all(|(_, board)| board.snapshot_rounds.load(SeqCst) > 1),
            landed: self.injector.landed,
        })));
        outcome
    }

    fn release(&mut self, rank: Rank, code: u8) {
        self.host.board(rank).set_seat(Seat::Finished);
        let orders = self.host.orders(rank);
        orders.exit_code.store(code.into(), SeqCst);
        orders.released.store(true, SeqCst);
        self.host.signals(rank).orders.ring_regardless();
    }

    pub(super) fn program_exited(&mut self, rank: Rank, code: u8) {
        let life = self.life(rank);
        match (life.finalized, life.joined_at.is_some(), code) {
            (true, ..) | (false, false, 0) => life.phase = Phase::Through(code),
            (false, true, 0) => {
                let reason = format!("rank {rank} exited without calling MPI_Finalize");
                return self.fail(Some(rank), 1, reason);
            }
            _ => {
                return self.fail(Some(rank), code, format!("rank {rank} exited with code {code}"));
            }
        }
        self.discard_snapshot(rank);
        self.tell_standing(rank);
        // Its wrapper was killed just as the launcher released the job.
        if self.is_released {
            self.release_if_through(rank);
        }
    }

    pub(super) fn release_all(&mut self) {
        self.is_released = true;
        self.ranks().into_iter().for_each(|rank| self.release_if_through(rank));
    }

    fn release_if_through(&mut self, rank: Rank) {
        let Phase::Through(code) = self.life(rank).phase else { return };
        self.release(rank, code);
        if self.life(rank).wrapper.as_ref().is_none_or(|wrapper| wrapper.root.is_none()) {
            self.finish(rank, &format!("rank {rank}"), code);
        }
    }

    /// The last process that speaks for a rank has ended.
    pub(super) fn finish(&mut self, rank: Rank, who: &str, code: u8) {
        self.life(rank).phase = Phase::Done;
        if code != 0 && self.state == State::Running {
            let reason = format!("{who} exited with code {code}");
            self.tell(Up::FailedLate { rank, code, reason });
        }
    }
}
