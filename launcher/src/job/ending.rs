//! How a job ends. Finishing is one commit for all ranks: until every program is through, each
//! log stays, and no wrapper goes on to its later commands.

use std::time::{Duration, Instant};

use undying_protocol::Rank;
use undying_record::format::Event as Note;

use super::Job;
use crate::error::{BROKEN_PIPE, During, OUTPUT_CHANGED};
use crate::messages::{Down, Phase, Stopped};
use crate::words::{self, say};
use crate::{Error, Tally, faults};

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
    pub(super) fn fail(
        &mut self,
        culprit: Option<Rank>,
        awaited: Option<Rank>,
        code: u8,
        reason: String,
    ) {
        if self.ending.is_none() {
            say(&reason);
            self.note(Note::Stopped { culprit, reason });
            awaited.into_iter().for_each(|_| self.hosts.tell_all(Down::Halt));
            self.ending =
                Some(Ending { code, awaited, deadline: Instant::now() + WRAPPER_PATIENCE });
        }
    }

    pub(super) fn failed_late(&mut self, rank: Rank, code: u8, reason: String) {
        if self.ending.is_none() && self.late_failure.is_none() {
            say(&reason);
            self.note(Note::Stopped { culprit: Some(rank), reason });
            self.late_failure = Some(code);
        }
    }

    pub(super) fn stop_for(&mut self, signal: i32) -> u8 {
        let reason = format!("stopped by {}", words::signal_name(signal));
        self.fail(None, None, 128 + signal as u8, reason);
        128 + signal as u8
    }

    pub(super) fn phase_has_changed(&mut self, rank: Rank, before: Phase) {
        if before == Phase::Running && matches!(self.member(rank).standing.phase, Phase::Through(_))
        {
            self.check_replayed_output(rank);
        }
        self.check_that_all_take_part();
        if self.must_restart.is_none()
            && self.ending.is_none()
            && self.members.iter().all(|member| member.standing.phase != Phase::Running)
            && !std::mem::replace(&mut self.is_released, true)
        {
            self.hosts.tell_all(Down::Release);
        }
    }

    /// A command that never uses MPI is fine, unless other ranks will wait for it.
    fn check_that_all_take_part(&mut self) {
        let all = || self.members.iter().map(|member| member.standing);
        let absent = all().position(|it| it.phase != Phase::Running && it.joined.is_none());
        if let Some(rank) = absent.filter(|_| all().any(|it| it.joined.is_some())) {
            let reason = format!("rank {rank} exited without calling MPI_Init or MPI_Finalize");
            self.fail(None, None, 1, reason);
        }
    }

    fn is_done(&self, rank: Rank) -> bool {
        self.members[rank.index()].standing.phase == Phase::Done
    }

    /// The job's exit code, once there is nothing more to wait for.
    pub(super) fn exit_code(&self) -> Option<u8> {
        let Some(ending) = &self.ending else {
            return self
                .ranks()
                .all(|rank| self.is_done(rank))
                .then(|| self.late_failure.unwrap_or(0));
        };
        let is_over = ending.awaited.is_none_or(|rank| self.is_done(rank));
        (is_over || Instant::now() >= ending.deadline).then_some(ending.code)
    }

    pub(super) fn conclude(mut self, outcome: Result<u8, Error>) -> Result<u8, Error> {
        let stopped = self.stop_ranks();
        let outcome = outcome.and_then(|code| self.flush_output(code == 0).map(|()| code));
        self.close_job_dir(matches!(outcome, Ok(0)));
        let has_changed = self.members.iter().any(|member| member.output.has_changed);
        let outcome = match outcome {
            Err(error) if error.is_broken_pipe() => {
                self.job_dir.keep = self.record || !self.lines.committed.is_empty();
                Ok(BROKEN_PIPE)
            }
            Ok(code) => (self.account_for_faults(code, &stopped))
                .map(|()| if code == 0 && has_changed { OUTPUT_CHANGED } else { code }),
            Err(error) => Err(error),
        };
        self.close_record(&outcome);
        outcome
    }

    /// A job that did not succeed keeps its directory, and can go on from its last line.
    fn close_job_dir(&mut self, succeeded: bool) {
        self.job_dir.keep = !succeeded;
        self.await_commit();
        if succeeded {
            return;
        }
        self.advance_lines();
        self.await_commit();
        if !self.job_dir.store.committed().is_empty() && self.job_dir.why_tied_to_start().is_none()
        {
            say(format!(
                "to go on from the last checkpoints: undying resume {}",
                words::quoted(&self.job_dir.path)
            ));
        }
    }

    fn account_for_faults(&self, code: u8, hosts: &[Stopped]) -> Result<(), Error> {
        if code == 0 {
            let hosts = self.host_faults.iter().map(|&(host, time)| (&self.hosts[host].name, time));
            faults::name_missed(&self.faults, hosts);
        }
        let Some(path) = &self.tally else { return Ok(()) };
        let mut sends = vec![0; self.members.len()];
        hosts.iter().flat_map(|host| &host.sends).for_each(|&(rank, it)| sends[rank.index()] = it);
        let tally = Tally {
            sends,
            had_snapshots: hosts.iter().all(|host| host.had_snapshots),
            completed: self.ranks().all(|rank| self.is_done(rank)),
            landed: hosts.iter().map(|host| host.landed).sum(),
            job_restarts: self.restarts,
        };
        tally.write(path).during(format!("write {path:?}"))
    }
}
