//! Asking the host's ranks for durable images, and following each until it is a checkpoint.
//!
//! A rank answers in its next MPI call with a fork of itself, the *writer*. When that exits with 0,
//! its draft is whole and synced.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use signal_hook::consts::SIGTERM;
use undying_checkpoint::cadence::{Cadence, Pressure};
use undying_checkpoint::store::Streams;
use undying_os::process;
use undying_protocol::control::Settings;
use undying_protocol::ledger::{Ledger, users};
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

use super::deaths::{describe, is_sent_by_others};
use super::{Job, Phase};
use crate::Error;
use crate::words::say;

/// How often the log is looked at: at least, and at most.
const SLOW_LOOK: Duration = Duration::from_millis(100);
const FAST_LOOK: Duration = Duration::from_millis(5);
/// How long a job that is told to stop waits for its ranks to reach an MPI call.
const PATIENCE_FOR_RANKS: Duration = Duration::from_secs(8);
/// A scheduler signals a job's processes one by one, so a wrapper's death may be seen first.
const SIGNAL_SPREAD: Duration = Duration::from_millis(250);

/// An image that is being written.
pub(super) struct Imaging {
    pub writer: i32,
    /// No later than the image's own.
    pub point: RecoveryPoint,
    streams: Streams,
    began: Instant,
}

pub(super) struct Images {
    /// `None` unless the job takes images of its own accord.
    cadence: Option<Cadence>,
    looked: Instant,
    /// The ranks that could not be imaged when they were last asked.
    unfit: Vec<Rank>,
    /// When the job was told to stop, and the newest line's number then.
    stopping: Option<(Instant, u64)>,
}

impl Images {
    pub fn new(settings: &Settings) -> Images {
        let now = Instant::now();
        let cadence = settings.images.then(|| Cadence::new(settings.image_interval, now));
        Images { cadence, looked: now, unfit: Vec::new(), stopping: None }
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.cadence.as_ref().map(|_| self.looked + SLOW_LOOK)
    }

    pub fn line_committed(&mut self) {
        self.cadence.iter_mut().for_each(|cadence| cadence.committed(Instant::now()));
    }
}

impl Job {
    /// Asks each rank of this host for an image now. A line follows once every rank has one.
    pub(super) fn ask_for_images(&mut self) {
        // While one rank cannot be imaged, the others' images would be of no use.
        let ranks = match self.images.unfit.is_empty() {
            true => self.host.ranks().collect(),
            false => self.images.unfit.clone(),
        };
        ranks.into_iter().for_each(|rank| self.ask_for_image(rank));
    }

    fn ask_for_image(&mut self, rank: Rank) {
        if self.life(rank).imaging.is_none() {
            self.host.orders(rank).image_wanted.store(true, SeqCst);
            self.host.signals(rank).snapshot_wanted.store(true, SeqCst);
            self.host.signals(rank).messages.ring();
            self.host.signals(rank).orders.ring();
        }
    }

    fn is_imaging(&self) -> bool {
        self.members.iter().any(|member| member.life.imaging.is_some())
    }

    /// Call at each turn of the loop.
    pub(super) fn ask_for_images_if_due(&mut self) {
        let now = Instant::now();
        if now < self.images.looked + FAST_LOOK {
            return;
        }
        self.images.looked = now;
        for rank in self.host.ranks() {
            // The rank may have died between hearing of it and answering.
            if self.host.orders(rank).image_wanted.load(SeqCst) {
                self.ask_for_image(rank);
            }
        }
        let is_busy = self.is_imaging() || self.lines.is_committing();
        let Some(cadence) = self.images.cadence.as_ref().filter(|_| !is_busy) else { return };
        let settings = &self.host.settings;
        let pressure = || Pressure {
            held: self.host.ranks().map(|rank| self.held_for_a_line(rank)).max().unwrap_or(0),
            log_memory: settings.log_memory,
            log_disk: settings.log_disk,
        };
        if self.images.stopping.is_none() && cadence.is_due(now, pressure) {
            self.images.cadence.iter_mut().for_each(|cadence| cadence.asked(now));
            self.ask_for_images();
        }
    }

    /// The bytes of a rank's log that have been read, and that no snapshot will release.
    fn held_for_a_line(&self, owner: Rank) -> u64 {
        let held = |stream| {
            let (mut start, mut end) = (Position::END, self.host.head(owner, stream)?);
            for (rank, name) in users(owner, stream) {
                let needs = self.host.needs(rank, name);
                let has_snapshot = self.members[rank.index()].life.snapshot.is_some();
                let volatile = if has_snapshot { Position::END } else { needs.volatile };
                (start, end) = (start.min(needs.durable).min(volatile), end.min(needs.live));
            }
            end.0.checked_sub(start.max(self.host.given_up(owner, stream)).0)
        };
        StreamId::all(self.host.settings.ranks).filter_map(held).sum()
    }

    /// The rank has forked `writer`, and waits.
    pub(super) fn image_begun(&mut self, rank: Rank, writer: i32) -> Result<(), Error> {
        self.abandon_image(rank);
        if !process::is_alive(writer) {
            return Ok(());
        }
        if self.host.board(rank).unreplayable.swap(false, SeqCst) {
            // Older recovery points would have to repeat it.
            self.discard_snapshot(rank);
            let life = self.life(rank);
            (life.checkpoint, life.awaits_line, life.start_is_unsound) = (None, false, true);
        }
        let streams = StreamId::all(self.host.settings.ranks);
        let needs = streams.map(|stream| (stream, self.host.volatile(rank, stream))).collect();
        let (point, streams) = (RecoveryPoint { needs }, self.streams(rank)?);
        self.life(rank).imaging = Some(Imaging { writer, point, streams, began: Instant::now() });
        self.hold_log_for_lines(rank);
        let orders = self.host.orders(rank);
        orders.image_wanted.store(false, SeqCst);
        orders.image_writer.store(writer, SeqCst);
        self.host.signals(rank).orders.ring_regardless();
        if let Some(index) = self.images.unfit.iter().position(|&unfit| unfit == rank) {
            self.images.unfit.swap_remove(index);
            if self.images.unfit.is_empty() {
                self.ask_for_images();
            }
        }
        Ok(())
    }

    /// No line can come of this round, so the log is not kept for the other ranks' images.
    pub(super) fn image_declined(&mut self, rank: Rank, reason: &str) {
        self.notice(format!(
            "no image of a rank: {reason}; until it has one, a lost host or `undying resume` \
             takes the job further back"
        ));
        if !self.images.unfit.contains(&rank) {
            self.images.unfit.push(rank);
        }
        self.images.cadence.iter_mut().for_each(|cadence| cadence.failed(Instant::now()));
        for rank in self.host.ranks() {
            self.host.orders(rank).image_wanted.store(false, SeqCst);
            self.abandon_image(rank);
            let life = self.life(rank);
            life.awaits_line &=
                life.checkpoint.as_ref().is_some_and(|taken| !taken.checkpoint.is_image);
            self.hold_log_for_lines(rank);
        }
    }

    /// Stops the rank's writer, if it has one.
    pub(super) fn abandon_image(&mut self, rank: Rank) {
        if let Some(imaging) = self.life(rank).imaging.take() {
            process::kill(imaging.writer);
            let _ = fs::remove_file(self.job_dir.store.image_draft(rank));
            self.hold_log_for_lines(rank);
        }
    }

    /// False if `pid` was not the rank's writer.
    pub(super) fn writer_ended(&mut self, rank: Rank, pid: i32, status: ExitStatus) -> bool {
        let Some(imaging) = self.life(rank).imaging.take_if(|imaging| imaging.writer == pid) else {
            return false;
        };
        let draft = self.job_dir.store.image_draft(rank);
        let bytes = draft.metadata().map_or(0, |draft| draft.len());
        if status.success() && self.store_checkpoint(rank, &draft, imaging.streams) {
            let cost = imaging.began.elapsed();
            self.images.cadence.iter_mut().for_each(|cadence| cadence.written(cost, bytes));
            self.advance_lines();
        } else {
            let _ = fs::remove_file(draft);
            self.hold_log_for_lines(rank);
            match status.signal().is_some_and(is_sent_by_others) {
                true => self.ask_for_image(rank),
                false => self.image_declined(rank, &format!("its writer {}", describe(status))),
            }
        }
        true
    }

    /// The rank could not be started from its image, and has run nothing.
    pub(super) fn image_refused(&mut self, rank: Rank, reason: &str) -> Result<(), Error> {
        let refusal = format!("rank {rank} cannot start from its image: {reason}");
        if self.resumed && self.host.board(rank).from_line.load(SeqCst) {
            // Going further back would give up a line that is sound once the cause is mended.
            self.fail(None, 1, format!("{refusal}; mend that, or resume with --from-start"));
            return Ok(());
        }
        self.kill_processes_of(rank)?;
        self.host.board(rank).thawing.store(false, SeqCst);
        let life = self.life(rank);
        life.lacks_stub |= life.wrapper.take().is_some();
        (life.checkpoint, life.awaits_line, life.jumping) = (None, false, false);
        self.hold_log_for_lines(rank);
        self.recover(rank, Some(refusal))
    }

    /// Whether the job should run on for a last line, although it has got `signal`.
    pub(super) fn awaits_last_line(&mut self, signal: i32) -> bool {
        if signal != SIGTERM || self.images.cadence.is_none() || self.ending.is_some() {
            return false;
        }
        if self.images.stopping.is_none() {
            say("got SIGTERM; committing a last line of images");
            self.images.stopping = Some((Instant::now(), self.lines.last_number));
            self.images.unfit.clear();
            for rank in self.host.ranks() {
                self.host.orders(rank).stopping.store(true, SeqCst);
            }
            self.ask_for_images();
        }
        let Some((since, older)) = self.images.stopping else { return false };
        let is_committed = self.lines.committed.last().is_some_and(|&(line, _)| line > older);
        let is_asked = |rank| self.host.orders(rank).image_wanted.load(SeqCst);
        let is_running = |member: &super::Member| member.life.phase == Phase::Running;
        let is_coming = match self.host.ranks().any(is_asked) {
            true => since.elapsed() < PATIENCE_FOR_RANKS,
            false => self.is_imaging() || self.lines.is_committing(),
        };
        let goes_on = !is_committed && is_coming && self.members.iter().all(is_running);
        self.stop.reprieved.store(goes_on, SeqCst);
        goes_on
    }

    /// Whether the death of a wrapper or stub is part of a `SIGTERM` to the whole job.
    pub(super) fn is_being_terminated(&self) -> bool {
        let (since, is_told) = (Instant::now(), || self.stop.signal.load(SeqCst) == SIGTERM);
        while self.host.settings.images && !is_told() && since.elapsed() < SIGNAL_SPREAD {
            std::thread::sleep(FAST_LOOK);
        }
        self.host.settings.images && is_told()
    }
}
