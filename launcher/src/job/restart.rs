//! Rung 4: every rank goes back to the last committed line, or to `main`, and the files go with them.

use std::sync::Arc;

use undying_checkpoint::store::Verified;
use undying_os::fail_point;
use undying_protocol::ladder::{self, JOB_RESTARTS, Rung, Situation};
use undying_record::format::Event as Note;
use undying_undo::Rollback;

use super::Job;
use super::lines::{Offer, Offers};
use crate::Error;
use crate::messages::{Cause, Down, Joined, Reply, Standing, Stopped};
use crate::rollback::{self, LocalRollback};
use crate::words::{self, say};

impl Job {
    /// Returns once no process of the job is left, on any host.
    pub(super) fn stop_ranks(&mut self) -> Vec<Stopped> {
        let replies = self.ask(self.hosts.live().map(|host| (host, Down::Stop)).collect());
        let stopped = |reply| if let Some(Reply::Stopped(it)) = reply { Some(it) } else { None };
        replies.into_iter().filter_map(stopped).collect()
    }

    pub(super) fn restart_job_if_needed(&mut self) -> Result<(), Error> {
        let Some(reason) = self.must_restart.clone().filter(|_| self.ending.is_none()) else {
            return Ok(());
        };
        let was_catching_up = self.stop_ranks().iter().any(|host| host.was_catching_up);
        self.await_commit();
        if self.ending.is_some() {
            return Ok(());
        }
        let line = match self.line_to_restart_from(was_catching_up) {
            Ok(line) => line,
            Err(obstacle) => {
                self.fail(None, None, 1, format!("{reason}; {obstacle}"));
                return Ok(());
            }
        };
        self.restarts += 1;
        let point = if line.is_some() { "its last committed line" } else { "the start" };
        say(format!(
            "{reason}; restarting the whole job from {point} ({} of {JOB_RESTARTS})",
            self.restarts
        ));
        match self.go_back(line, Some(reason)) {
            Err(Error::Rollback(error)) => {
                self.fail(None, None, 1, format!("the job cannot be restarted, because {error}"))
            }
            other => other?,
        }
        Ok(())
    }

    /// `None` is the start of the job.
    fn line_to_restart_from(&mut self, was_catching_up: bool) -> Result<Option<Verified>, String> {
        if ladder::first_sound_rung(Situation { job_restarts: self.restarts, ..Default::default() })
            == Rung::None
        {
            return Err(format!("the job has been restarted {JOB_RESTARTS} times, and stops"));
        }
        if self.is_released {
            return Err("its wrappers have gone on to their later commands, so it stops".into());
        }
        if self.hosts.live().next().is_none() {
            return Err("no host is left".into());
        }
        if let Some(reason) = self.job_dir.why_tied_to_start() {
            let obstacle = format!("{reason}; `undying resume --from-start` begins again");
            return if self.resumed { Err(obstacle) } else { Ok(None) };
        }
        if self.resumed && self.prologue_diverged {
            return Err("the program's set-up does not do what it did before; has one of its inputs changed?".into());
        }
        // A line that the ranks could not catch up with would fail the same way again.
        let failed = self.began_at.filter(|_| was_catching_up && self.orphans().is_empty());
        let candidates = self.lines.committed.iter().rev().map(|&(generation, _)| generation);
        for generation in candidates.filter(|&generation| Some(generation) != failed) {
            match self.job_dir.store.verify(generation, &self.job_dir.manifest) {
                Ok(line) => return Ok(Some(line)),
                Err(error) => say(format!("{error}; falling back")),
            }
        }
        match self.resumed {
            true => {
                Err("no committed line is usable; `undying resume --from-start` begins again"
                    .into())
            }
            false => Ok(None),
        }
    }

    /// Starts every rank at `line`, or at `main`. No process of the job is running.
    pub(super) fn go_back(
        &mut self,
        line: Option<Verified>,
        reason: Option<String>,
    ) -> Result<(), Error> {
        let generation = line.as_ref().map_or(0, |line| line.generation);
        let rollback = undying_undo::roll_back(&self.job_dir.path, generation)
            .map_err(|error| Error::Rollback(error.to_string()))?;
        // Later lines rest on files that have just changed.
        while let Some((later, _)) =
            self.lines.committed.pop_if(|&mut (committed, _)| committed > generation)
        {
            self.delete_line(later);
        }
        fail_point::reach("files-rolled-back");
        self.delete_old_lines();
        rollback::displacement(&rollback).into_iter().for_each(say);
        if self.hosts.are_several() {
            self.roll_back_hosts(&rollback)?;
        }
        if rollback.had_children {
            self.notice("processes that the ranks had started will run again".into());
        }
        self.file_book.restart();
        (self.must_restart, self.late_failure, self.prologue_diverged) = (None, None, false);
        self.began_at = line.as_ref().map(|line| line.generation);
        self.lines.prologue = line.as_ref().map(|verified| verified.line.prologue);
        self.set_base(line);
        self.sweep_store(true);
        reason.into_iter().for_each(|reason| self.note(Note::Restarted { reason }));
        self.start_all();
        Ok(())
    }

    fn roll_back_hosts(&mut self, rollback: &Rollback) -> Result<(), Error> {
        let local = LocalRollback::after(rollback, &self.job_dir);
        let order = |host: usize| (host, Down::RollBack(local.for_host(&self.hosts[host].name)));
        // A host that is lost meanwhile takes its disks along.
        self.demand(self.hosts.live().map(order).collect()).map(drop).map_err(Error::Rollback)
    }

    fn set_base(&mut self, line: Option<Verified>) {
        self.lines.base = Offers::default();
        for member in &mut self.members {
            (member.standing, member.unreplayable_after, member.checkpoint) = Default::default();
        }
        let saved = line.into_iter().flat_map(|it| it.line.members.into_iter().zip(it.checkpoints));
        for (member, (saved, checkpoint)) in self.members.iter_mut().zip(saved) {
            let joined = Joined { marks: Default::default(), journal_key: saved.journal_key };
            member.standing = Standing { joined: Some(joined), ..Standing::default() };
            let (place, is_image) = (checkpoint.place, checkpoint.is_image);
            let offer = Offer { serial: saved.serial, place, streams: saved.streams, is_image };
            self.lines.base.0.push(Arc::new(offer));
        }
    }

    pub(super) fn start_all(&mut self) {
        let moves = self.rehouse(&self.orphans()).unwrap_or_default();
        if !moves.is_empty() {
            let ranks = words::list("rank", moves.iter().map(|&(rank, _)| rank));
            say(format!("putting {ranks} on {}", self.host_names(moves.iter().map(|&(_, it)| it))));
        }
        for (rank, host) in moves {
            (self.member(rank).host, self.hosts[host].is_spare) = (host, false);
        }
        self.keeper.clear();
        let generations = self.lines.committed.iter().map(|&(generation, _)| generation).collect();
        let cause = Cause::Afresh { generations };
        for host in self.hosts.live().collect::<Vec<_>>() {
            let arrival =
                self.arrival(host, &self.ranks_on(host).collect::<Vec<_>>(), cause.clone());
            self.hosts[host].pressure = None;
            self.hosts[host].tell(arrival);
        }
        self.count_strangers();
    }
}
