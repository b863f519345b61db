//! Rung 4: every rank goes back to the last committed line, or to `main`, and the files go with them.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use undying_checkpoint::store::{PROLOGUE, Verified};
use undying_log::sealed;
use undying_log::{Loader, archive};
use undying_os::{fail_point, process};
use undying_protocol::control::Marks;
use undying_protocol::ladder::{self, JOB_RESTARTS, Rung, Situation};
use undying_protocol::ledger::Ledger;

use super::lines::Taken;
use super::{Job, Life};
use crate::Error;
use crate::error::During;
use crate::words::say;

impl Job {
    pub(super) fn restart_job_if_needed(&mut self) -> Result<(), Error> {
        let Some(reason) = self.must_restart.clone().filter(|_| self.ending.is_none()) else {
            return Ok(());
        };
        process::kill_descendants();
        self.read_reports()?;
        self.backlog.clear();
        self.end_commit(true);
        let line = match self.line_to_restart_from() {
            Ok(line) => line,
            Err(obstacle) => {
                self.fail(None, 1, format!("{reason}; {obstacle}"));
                return Ok(());
            }
        };
        self.restarts += 1;
        let point = if line.is_some() { "its last committed line" } else { "the start" };
        say(format!(
            "{reason}; restarting the whole job from {point} ({} of {JOB_RESTARTS})",
            self.restarts
        ));
        self.record(|chronicle| chronicle.restarting(reason));
        match self.go_back(line) {
            Err(Error::Rollback(error)) => {
                self.fail(None, 1, format!("the job cannot be restarted, because {error}"))
            }
            other => other?,
        }
        Ok(())
    }

    /// `None` is the start of the job.
    fn line_to_restart_from(&mut self) -> Result<Option<Verified>, String> {
        if ladder::first_sound_rung(Situation { job_restarts: self.restarts, ..Default::default() })
            == Rung::None
        {
            return Err(format!("the job has been restarted {JOB_RESTARTS} times, and stops"));
        }
        let boards = || self.host.ranks().map(|rank| self.host.board(rank));
        if self.resumed && self.prologue_diverged {
            return Err("the program's set-up does not do what it did before; has one of its inputs changed?".into());
        }
        // A line that the ranks could not catch up with would fail the same way again.
        let failed = self.began_at.filter(|_| boards().any(|board| board.from_line.load(SeqCst)));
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
    pub(super) fn go_back(&mut self, line: Option<Verified>) -> Result<(), Error> {
        let generation = line.as_ref().map_or(0, |line| line.generation);
        let rollback = undying_undo::roll_back(&self.job_dir.path, generation)?;
        // Later lines rest on files that have just changed.
        while let Some((later, _)) =
            self.lines.committed.pop_if(|&mut (committed, _)| committed > generation)
        {
            self.delete_line(later);
        }
        fail_point::reach("files-rolled-back");
        self.delete_old_lines();
        if let Some(displaced) = rollback.displaced {
            say(format!(
                "the files that the job had written since are kept in {}",
                displaced.display()
            ));
        }
        if rollback.had_children {
            self.notice("processes that the ranks had started will run again".into());
        }
        self.host.erase().and_then(|()| self.spill.set_len(0)).during("empty the log")?;
        self.lines.committed.iter().for_each(|&(kept, _)| self.host.begin_generation(kept));
        self.file_book.restart();
        (self.must_restart, self.late_failure) = (None, None);
        self.began_at = line.as_ref().map(|line| line.generation);
        self.lines.prologue = line.as_ref().map(|verified| verified.line.prologue);
        self.members.iter_mut().for_each(|member| member.life = Life::default());
        match line {
            Some(line) => self.load(line)?,
            None => self.host.ranks().try_for_each(|rank| self.rerun_streams(rank))?,
        }
        self.sweep_store();
        self.start_all()
    }

    /// Makes the log look as if every rank had just died, with its checkpoint as its recovery point.
    fn load(
        &mut self,
        Verified { generation, line, checkpoints, .. }: Verified,
    ) -> Result<(), Error> {
        let (store, ranks) = (&self.job_dir.store, self.host.settings.ranks);
        let mut loader = Loader::new(self.host.clone(), self.host.ranks());
        let mut read = || {
            let prologue = sealed::Reader::open(&store.prologue(line.prologue), PROLOGUE)?;
            let mut files = [prologue, store.open_line(generation)?.2];
            files.iter_mut().try_for_each(|file| {
                archive::read(file, ranks, |run, records| loader.load(run, records))
            })
        };
        read().map_err(|error| Error::Resume(error.to_string()))?;

        for ((rank, member), checkpoint) in self.host.ranks().zip(line.members).zip(checkpoints) {
            let board = self.host.board(rank);
            board.journal_key.store(member.journal_key, SeqCst);
            board.claimed.store(true, SeqCst);
            board.from_line.store(true, SeqCst);
            self.host.publish_prologue(rank, &member.prologue_ends);
            self.host.hold_for(rank, &checkpoint.recovery_point());
            let life = self.life(rank);
            life.joined_at = Some(Marks::default());
            life.checkpoint = Some(Arc::new(Taken {
                serial: member.serial,
                checkpoint,
                streams: member.streams,
            }));
            self.prepare_jump(rank)?;
        }
        Ok(())
    }
}
