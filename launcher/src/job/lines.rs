//! Lines: one checkpoint of each rank, committed together so that the whole job can go on from them.
//!
//! Ranks checkpoint at their own pace. When each has a new one, the log is cut, and a thread stores
//! the line while the ranks run on.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;

use undying_checkpoint::store::{self, Checkpoint, Line, Streams};
use undying_os::fail_point;
use undying_protocol::Rank;
use undying_record::format::Event;

use super::Job;
use super::commit::{Commit, Programs};
use crate::Error;

const KEPT_LINES: usize = 2;

/// A checkpoint that is in the store.
pub(super) struct Taken {
    pub serial: u64,
    pub checkpoint: Checkpoint,
    pub streams: Streams,
}

struct Committing {
    generation: u64,
    members: Vec<Arc<Taken>>,
    thread: JoinHandle<()>,
    outcome: std::sync::mpsc::Receiver<io::Result<Line>>,
}

pub(super) struct Lines {
    /// Oldest first.
    pub committed: Vec<(u64, Line)>,
    committing: Option<Committing>,
    /// The last number given to a checkpoint or a generation.
    pub last_number: u64,
    /// The stored prologue of this run of the job, once there is one.
    pub prologue: Option<u64>,
    pub programs: Programs,
}

impl Lines {
    pub fn new(programs: Programs) -> Lines {
        Lines { committed: Vec::new(), committing: None, last_number: 0, prologue: None, programs }
    }

    pub fn is_committing(&self) -> bool {
        self.committing.is_some()
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// The checkpoints of `rank` that some line needs.
    fn serials(&self, rank: Rank) -> impl Iterator<Item = u64> {
        let committed =
            self.committed.iter().map(move |(_, line)| line.members[rank.index()].serial);
        committed
            .chain(self.committing.iter().map(move |commit| commit.members[rank.index()].serial))
    }
}

impl Job {
    /// The rank has written its draft, and waits.
    pub(super) fn checkpointed(
        &mut self,
        rank: Rank,
        takes_snapshots: bool,
        replayable: bool,
    ) -> Result<(), Error> {
        let (draft, streams) = (self.job_dir.store.draft(rank), self.streams(rank)?);
        self.abandon_image(rank);
        let unreplayable = self.host.board(rank).unreplayable.load(SeqCst);
        if unreplayable || !takes_snapshots {
            self.discard_snapshot(rank);
        }
        if self.store_checkpoint(rank, &draft, streams) {
            self.host.board(rank).unreplayable.store(!replayable, SeqCst);
            self.life(rank).start_is_unsound |= unreplayable;
        }
        Ok(())
    }

    /// Makes a draft the rank's newest checkpoint. False if it was lost.
    pub(super) fn store_checkpoint(&mut self, rank: Rank, draft: &Path, streams: Streams) -> bool {
        let (serial, store) = (self.lines.next_number(), self.job_dir.store.clone());
        let path = store.checkpoint(rank, serial);
        let stored = fs::rename(draft, &path)
            .and_then(|()| store::open_checkpoint(&path).map_err(io::Error::other));
        let checkpoint = match stored {
            Ok((checkpoint, _)) => checkpoint,
            Err(error) => {
                self.notice(format!("a checkpoint was lost: {error}"));
                return false;
            }
        };
        self.record(|chronicle| chronicle.checkpoint_taken(rank, checkpoint.number));
        self.host.orders(rank).checkpoint.store(serial, SeqCst);
        let point = checkpoint.recovery_point();
        // While its image was written, the rank may have died and gone back to an older point.
        let is_passed = !(checkpoint.is_image && self.host.board(rank).recovering.load(SeqCst));
        let life = self.life(rank);
        life.awaits_line = true;
        if let Some(old) = life.checkpoint.replace(Arc::new(Taken { serial, checkpoint, streams }))
            && self.lines.serials(rank).all(|needed| needed != old.serial)
        {
            let _ = fs::remove_file(store.checkpoint(rank, old.serial));
        }
        self.hold_log_for_lines(rank);
        if is_passed && self.life(rank).snapshot.is_none() {
            self.host.publish_snapshot(rank, &point);
        }
        if let Some(pid) = self.current_process(rank) {
            self.lines.programs.note_executable(pid);
        }
        true
    }

    /// Once a line has stored what lies between its checkpoints, the log need not keep it.
    pub(super) fn hold_log_for_lines(&self, rank: Rank) {
        let life = &self.members[rank.index()].life;
        let committing = self.lines.committing.iter().map(|commit| &commit.members[rank.index()]);
        let held = committing.chain(life.checkpoint.iter().filter(|_| life.awaits_line));
        let points: Vec<_> = held.map(|taken| taken.checkpoint.recovery_point()).collect();
        let imaged = life.imaging.iter().map(|imaging| &imaging.point);
        self.host.publish_durable(rank, points.iter().chain(imaged));
    }

    /// Takes note of a commit that has ended, and begins the next if every rank is ready for it.
    pub(super) fn advance_lines(&mut self) {
        self.end_commit(false);
        let is_ready = |member: &super::Member| member.life.awaits_line && !member.life.finalized;
        if self.lines.committing.is_none()
            && self.must_restart.is_none()
            && self.members.iter().all(is_ready)
        {
            self.begin_commit();
        }
    }

    /// Waits until what can be committed is.
    pub(super) fn settle_lines(&mut self) {
        self.end_commit(true);
        self.advance_lines();
        self.end_commit(true);
    }

    fn begin_commit(&mut self) {
        let generation = self.lines.next_number();
        self.members.iter_mut().for_each(|member| member.life.awaits_line = false);
        let members: Vec<_> =
            self.members.iter().filter_map(|member| member.life.checkpoint.clone()).collect();
        let begun = undying_undo::begin(&self.job_dir.path, generation).and_then(|()| {
            self.host.begin_generation(generation);
            fail_point::reach("line-cut");
            if self.host.ranks().any(|rank| self.host.board(rank).unreplayable.load(SeqCst)) {
                return Err(io::Error::other(
                    "a rank has since done something that cannot be replayed",
                ));
            }
            let commit = Commit {
                host: self.host.clone(),
                store: self.job_dir.store.clone(),
                generation,
                members: members.clone(),
                prologue: self.lines.prologue,
                programs: self.lines.programs.clone(),
                input: self.input.so_far(),
            };
            let (waker, (sender, outcome)) = (self.waker.clone(), std::sync::mpsc::channel());
            let thread = std::thread::Builder::new().spawn(move || {
                let _ = sender.send(commit.write());
                let _ = waker.wake();
            })?;
            Ok(Committing { generation, members, thread, outcome })
        });
        match begun {
            Ok(committing) => self.lines.committing = Some(committing),
            Err(error) => self.abandon_commit(generation, &error),
        }
    }

    pub(super) fn end_commit(&mut self, wait: bool) {
        let outcome = self.lines.committing.as_ref().and_then(|commit| match wait {
            true => commit.outcome.recv().ok(),
            false => commit.outcome.try_recv().ok(),
        });
        let Some(outcome) = outcome else { return };
        let Committing { generation, thread, .. } =
            self.lines.committing.take().expect("it had an outcome");
        let _ = thread.join();
        match outcome {
            Ok(line) => {
                self.lines.prologue = Some(line.prologue);
                self.lines.committed.push((generation, line));
                self.note(Event::LineCommitted { generation });
                // The job is getting somewhere, so earlier restarts no longer count against it.
                self.restarts = 0;
                self.images.line_committed();
                self.delete_old_lines();
                fail_point::reach("line-replaced");
                self.sweep_store();
            }
            Err(error) => self.abandon_commit(generation, &error),
        }
        self.host.ranks().for_each(|rank| self.hold_log_for_lines(rank));
    }

    fn abandon_commit(&mut self, generation: u64, error: &io::Error) {
        self.notice(format!(
            "a line of checkpoints was not committed: {error}; the last one still stands"
        ));
        self.delete_line(generation);
        self.sweep_store();
    }

    pub(super) fn delete_old_lines(&mut self) {
        while self.lines.committed.len() > KEPT_LINES {
            let (oldest, _) = self.lines.committed.remove(0);
            self.delete_line(oldest);
        }
    }

    pub(super) fn delete_line(&mut self, generation: u64) {
        let _ = fs::remove_file(self.job_dir.store.line(generation));
        self.host.end_generation(generation);
        let _ = undying_undo::forget(&self.job_dir.path, generation);
    }

    /// Removes the checkpoints and prologues that nothing refers to.
    pub(super) fn sweep_store(&self) {
        let store = &self.job_dir.store;
        let mut needed: HashSet<PathBuf> = HashSet::new();
        for (generation, line) in &self.lines.committed {
            needed.extend([store.line(*generation), store.prologue(line.prologue)]);
        }
        for (rank, member) in self.host.ranks().zip(&self.members) {
            let serials = self
                .lines
                .serials(rank)
                .chain(member.life.checkpoint.iter().map(|taken| taken.serial));
            needed.extend(
                serials
                    .map(|serial| store.checkpoint(rank, serial))
                    .chain([store.draft(rank), store.image_draft(rank)]),
            );
        }
        let entries = [store.lines(), store.checkpoints()]
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten();
        for path in entries.map(|entry| entry.path()).filter(|path| !needed.contains(path)) {
            let _ = fs::remove_file(path);
        }
    }
}
