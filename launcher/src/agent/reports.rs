//! Handling what ranks, stubs and daemons report.

use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use undying_os::process;
use undying_protocol::Rank;
use undying_protocol::control::{Marks, OnDivergence, Report, Signed};
use undying_protocol::file_book::Question;
use undying_record::format::Event;

use super::{Agent, LOOK, Snapshot, State, Wrapper, setup};
use crate::Error;
use crate::error::During;
use crate::messages::Up;
use crate::status::abort_code;
use crate::words;

impl Agent {
    pub(super) fn read_reports(&mut self) -> Result<(), Error> {
        while let Some(report) = self.reports.receive().during("read a report")? {
            self.backlog.push_back(report);
        }
        Ok(())
    }

    pub(super) fn handle_reports(&mut self) -> Result<(), Error> {
        self.read_reports()?;
        while self.state != State::Stalled
            && let Some(Signed { rank, report }) = self.backlog.pop_front()
        {
            let is_wanted = self.state == State::Running || matches!(report, Report::Ended { .. });
            match report {
                Report::Strike { blow, answer_to } => self.inject_on_request(blow, rank, answer_to),
                _ if is_wanted && self.members.contains_key(&rank) => {
                    self.handle_report(rank, report)?
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn answer(&self, rank: Rank, marks: Marks) {
        self.host.orders(rank).answer(marks);
        self.host.signals(rank).orders.ring();
    }

    pub(super) fn notice(&self, text: String) {
        self.tell(Up::Notice(text));
    }

    fn handle_report(&mut self, rank: Rank, report: Report) -> Result<(), Error> {
        // What the rank wrote before it reported comes first.
        let marks = self.marks(rank)?;
        match report {
            Report::DaemonReady { port } => self.daemon_is_ready(rank, port),
            Report::SpawnFailed { reason } => {
                self.fail(
                    None,
                    126,
                    format!(
                        "cannot run {:?} as rank {rank}: {reason}",
                        undying_protocol::launch::program_of(&self.programs, rank).1.executable
                    ),
                );
            }
            Report::Ended { pid, status } => {
                self.process_ended(rank, pid, ExitStatus::from_raw(status))?
            }
            Report::Stub { pid } => {
                let watch = process::watch(pid).ok();
                if let Some(watch) = &watch {
                    setup::watch(&self.poll, watch.as_raw_fd(), LOOK).during("watch a stub")?;
                }
                let root = Some(self.host.board(rank).started().pid);
                let life = self.life(rank);
                (life.wrapper, life.lacks_stub) =
                    (Some(Wrapper { root, stub: pid, _watch: watch }), false);
                self.answer(rank, marks);
                if self.host.board(rank).stub_wanted.swap(false, SeqCst) {
                    self.recover(rank, None)?;
                }
            }
            Report::StartAfresh => {
                self.life(rank).joined_at.get_or_insert(marks);
                self.recover(rank, None)?;
            }
            Report::Joined { pid } => {
                self.witness.joined(rank, pid);
                self.joined(rank, marks)?
            }
            Report::Recovered { messages, bytes } => {
                if let Some(failed_at) = self.life(rank).failed_at.take() {
                    self.witness.add(Event::Recovered { rank, messages, bytes });
                    let (size, time) = (words::size(bytes), words::duration(failed_at.elapsed()));
                    self.say(format!(
                        "rank {rank} recovered: replayed {messages} messages ({size}) in {time}"
                    ));
                }
            }
            Report::Finalized => self.life(rank).finalized = true,
            Report::Abort { code, reason } => {
                self.fail(
                    Some(rank),
                    abort_code(code),
                    format!("rank {rank} aborted the job: {reason}"),
                );
            }
            Report::Diverged(divergence) => {
                if divergence.content_only
                    && self.host.settings.on_divergence == OnDivergence::Continue
                {
                    self.say(format!("rank {rank} {divergence}; going on with what was logged"));
                    self.answer(rank, marks);
                } else {
                    let in_prologue = self.life(rank).jumping;
                    self.restart_job(format!("rank {rank} {divergence}"), in_prologue);
                }
            }
            Report::LogLost(reason) | Report::PastRecord(reason) => {
                self.restart_job(format!("rank {rank} cannot go on: {reason}"), false)
            }
            Report::Strike { .. } => unreachable!("it is not the rank's own"),
            Report::Tripped => self.inject_at_message(rank),
            Report::Rerouted { routes } => self.member(rank).daemon.routes = routes,
            Report::AboutFiles { question, is_asked } => {
                let changes =
                    matches!(question, Question::Declare { .. } | Question::TakeTurn { .. });
                self.life(rank).acted_early |= changes;
                self.ask_launcher(rank, is_asked, Some(question))
            }
            Report::KeepDeterminants => {
                self.life(rank).acted_early = true;
                self.ask_launcher(rank, true, None);
            }
            Report::MarkStreams => self.answer(rank, marks),
            Report::SeekStreams(marks) => {
                self.seek_streams(rank, marks)?;
                self.answer(rank, marks);
            }
            // Its death may have been reported before it had a name. The older snapshot stays.
            Report::Parked { pid } if !process::is_alive(pid) => self.answer(rank, marks),
            Report::Parked { pid } => {
                let new = Some(Snapshot { pid, marks, taken: Instant::now() });
                self.discard_snapshot(rank);
                self.host.orders(rank).snapshot.store(pid, SeqCst);
                self.witness.snapshot_taken(rank);
                let unreplayable = self.host.board(rank).unreplayable.load(SeqCst);
                let life = self.life(rank);
                life.snapshot = new;
                if unreplayable {
                    // Older recovery points would have to repeat it.
                    life.start_is_unsound = true;
                    self.ship();
                    self.forget_checkpoints(rank);
                    self.abandon_image(rank);
                }
                self.answer(rank, marks);
            }
            Report::Checkpointed { takes_snapshots, replayable } => {
                self.checkpointed(rank, marks, takes_snapshots, replayable);
                // A cut before the rank goes on keeps its part of the line small.
                self.ask_launcher(rank, true, None);
            }
            Report::Imaging { writer } => {
                self.image_begun(rank, writer, marks);
                self.answer(rank, marks);
            }
            Report::ImageDeclined(reason) => {
                self.image_declined(rank, &reason);
                self.answer(rank, marks);
            }
            Report::ImageFailed(reason) => self.image_declined(rank, &reason),
            Report::ImageRefused(reason) => self.image_refused(rank, &reason)?,
            Report::Jumped => {
                self.jump_streams(rank)?;
                self.answer(rank, marks);
            }
            Report::Notice(text) => self.notice(text),
        }
        Ok(())
    }

    fn joined(&mut self, rank: Rank, marks: Marks) -> Result<(), Error> {
        let life = self.life(rank);
        let first = *life.joined_at.get_or_insert(marks);
        if std::mem::take(&mut life.rejoining) && !life.jumping {
            self.seek_streams(rank, first)?;
        }
        self.host.board(rank).self_inflicted.store(false, SeqCst);
        if self.host.settings.several_hosts {
            // Its journal has just become the host's, and must be kept before the rank sends.
            self.host.note_new_determinants();
            self.ask_launcher(rank, true, None);
        } else {
            self.answer(rank, marks);
        }
        Ok(())
    }

    pub(super) fn discard_snapshot(&mut self, rank: Rank) {
        if let Some(snapshot) = self.life(rank).snapshot.take() {
            process::kill(snapshot.pid);
            self.witness.snapshot_gone(rank);
        }
    }
}
