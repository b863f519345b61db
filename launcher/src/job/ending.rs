//! How a job ends. Finishing is one commit for all ranks: until every program is through, each
//! log stays, and no wrapper goes on to its later commands.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use undying_log::Seat;
use undying_os::process;
use undying_protocol::Rank;
use undying_record::format::Event;

use super::{Job, Phase};
use crate::Error;
use crate::words::{self, say};

/// The exit code of a job whose output changed when it was restarted.
const OUTPUT_CHANGED: u8 = 75;
pub(super) const BROKEN_PIPE: u8 = 128 + 13;
/// How long a failed rank's wrapper gets for its later commands.
const WRAPPER_PATIENCE: Duration = Duration::from_secs(30);

/// A job that has failed.
pub(super) struct Ending {
    code: u8,
    /// The rank whose wrapper may still be dealing with the failure.
    awaited: Option<Rank>,
    pub deadline: Instant,
}

impl Job {
    /// Ends the job with `code`. The wrapper of a `culprit` gets to see that code first.
    pub(super) fn fail(&mut self, culprit: Option<Rank>, code: u8, reason: String) {
        if self.ending.is_some() {
            return;
        }
        say(&reason);
        self.note(Event::Stopped { culprit, reason });
        let awaited = culprit.filter(|&rank| self.life(rank).wrapper.is_some());
        if let Some(culprit) = awaited {
            self.host.ranks().filter_map(|rank| self.current_process(rank)).for_each(process::kill);
            self.release(culprit, code);
        }
        self.ending = Some(Ending { code, awaited, deadline: Instant::now() + WRAPPER_PATIENCE });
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
                return self.fail(
                    Some(rank),
                    1,
                    format!("rank {rank} exited without calling MPI_Finalize"),
                );
            }
            _ => {
                return self.fail(Some(rank), code, format!("rank {rank} exited with code {code}"));
            }
        }
        self.discard_snapshot(rank);
        self.check_replayed_output(rank);
        self.check_that_all_take_part();
        if self.must_restart.is_none()
            && self.members.iter().all(|member| member.life.phase != Phase::Running)
        {
            self.commit();
        }
    }

    /// A command that never uses MPI is fine, unless other ranks will wait for it.
    pub(super) fn check_that_all_take_part(&mut self) {
        let lives = || self.members.iter().map(|member| &member.life);
        let absent =
            lives().position(|life| life.phase != Phase::Running && life.joined_at.is_none());
        if let Some(rank) = absent.filter(|_| lives().any(|life| life.joined_at.is_some())) {
            self.fail(
                None,
                1,
                format!("rank {rank} exited without calling MPI_Init or MPI_Finalize"),
            );
        }
    }

    fn commit(&mut self) {
        for rank in self.host.ranks() {
            let Phase::Through(code) = self.life(rank).phase else { continue };
            self.release(rank, code);
            if self.life(rank).wrapper.as_ref().is_none_or(|wrapper| wrapper.root.is_none()) {
                self.finish(rank, &format!("rank {rank}"), code);
            }
        }
    }

    /// The last process that speaks for a rank has ended.
    pub(super) fn finish(&mut self, rank: Rank, who: &str, code: u8) {
        self.life(rank).phase = Phase::Done;
        if code != 0 && self.ending.is_none() && self.late_failure.is_none() {
            let reason = format!("{who} exited with code {code}");
            say(&reason);
            self.note(Event::Stopped { culprit: Some(rank), reason });
            self.late_failure = Some(code);
        }
    }

    /// The job's exit code, once there is nothing more to wait for.
    pub(super) fn exit_code(&self) -> Option<u8> {
        let Some(ending) = &self.ending else {
            let all_done = self.members.iter().all(|member| member.life.phase == Phase::Done);
            return all_done.then(|| self.late_failure.unwrap_or(0));
        };
        let wrapper =
            ending.awaited.and_then(|rank| self.members[rank.index()].life.wrapper.as_ref()?.root);
        (wrapper.is_none() || Instant::now() >= ending.deadline).then_some(ending.code)
    }

    /// A job that did not succeed keeps its directory, and can go on from its last line.
    fn close_job_dir(&mut self, succeeded: bool) {
        self.job_dir.keep = !succeeded;
        if succeeded {
            return self.end_commit(true);
        }
        self.settle_lines();
        if !self.job_dir.store.committed().is_empty() {
            say(format!(
                "to go on from the last checkpoints: undying resume {}",
                words::quoted(&self.job_dir.path)
            ));
        }
    }

    pub(super) fn conclude(&mut self, outcome: Result<u8, Error>) -> Result<u8, Error> {
        let outcome = outcome.and_then(|code| self.flush_output(code == 0).map(|()| code));
        self.close_job_dir(matches!(outcome, Ok(0)));
        let code = match outcome {
            Err(Error::Io { source, .. }) if source.kind() == io::ErrorKind::BrokenPipe => {
                // Whoever closed the pipe had seen enough.
                self.job_dir.keep = self.host.settings.record || !self.lines.committed.is_empty();
                return Ok(BROKEN_PIPE);
            }
            other => other?,
        };
        self.account_for_faults(code)?;
        Ok(if code == 0 && self.output_changed { OUTPUT_CHANGED } else { code })
    }
}
