//! Asking the host's ranks for durable images, and following each until it is a checkpoint.
//!
//! A rank answers in its next MPI call with a fork of itself, the *writer*. When that exits with 0,
//! its draft is whole and synced.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use undying_checkpoint::cadence::Pressure;
use undying_log::SEGMENT_BYTES;
use undying_os::process;
use undying_protocol::control::{Marks, Settings};
use undying_protocol::ledger::{Ledger, users};
use undying_protocol::stream::StreamId;
use undying_protocol::trim::RecoveryPoint;
use undying_protocol::{Position, Rank};

use super::Agent;
use crate::Error;
use crate::messages::{ImageCost, StreamStep, Up};
use crate::status::{describe, is_sent_by_others};

/// How often the log is looked at: at least, and at most.
const SLOW_LOOK: Duration = Duration::from_millis(100);
const FAST_LOOK: Duration = Duration::from_millis(5);
/// With many ranks a look is slow. This keeps looking to about 1% of the time.
const REST_PER_STREAM: Duration = Duration::from_micros(2);
/// A scheduler signals a job's processes one by one, so a wrapper's death may be seen first.
const SIGNAL_SPREAD: Duration = Duration::from_millis(250);

/// An image that is being written.
pub(super) struct ImageWriter {
    pub writer: i32,
    /// No later than the image's own.
    pub point: RecoveryPoint,
    marks: Marks,
    began: Instant,
}

/// When the agent looks at how much log only a line can release.
pub(super) struct Looks {
    earliest: Instant,
    /// `None` unless the job takes images of its own accord.
    pub next: Option<Instant>,
    told: u64,
}

impl Looks {
    pub fn new(settings: &Settings) -> Looks {
        let earliest = Instant::now();
        Looks { earliest, next: settings.images.then_some(earliest), told: 0 }
    }

    /// The launcher does so too, when a line ends.
    pub fn forget_pressure(&mut self) {
        self.told = 0;
    }
}

impl Agent {
    pub(super) fn want_image(&mut self, rank: Rank) {
        self.life(rank).image_requests += 1;
        self.ask_for_image(rank);
    }

    fn ask_for_image(&mut self, rank: Rank) {
        if self.life(rank).imaging.is_none() {
            self.host.orders(rank).image_wanted.store(true, SeqCst);
            self.host.signals(rank).snapshot_wanted.store(true, SeqCst);
            self.host.signals(rank).messages.ring();
            self.host.signals(rank).orders.ring();
        }
    }

    /// Call at each turn of the loop.
    pub(super) fn look_after_images(&mut self) {
        let now = Instant::now();
        if self.looks.next.is_none() || now < self.looks.earliest {
            return;
        }
        for rank in self.ranks() {
            // The rank may have died between hearing of it and answering.
            if self.host.orders(rank).image_wanted.load(SeqCst) {
                self.ask_for_image(rank);
            }
        }
        let held = self.members.keys().map(|&rank| self.held_for_a_line(rank)).max().unwrap_or(0);
        if held.abs_diff(self.looks.told) >= SEGMENT_BYTES as u64 {
            let Settings { log_memory, log_disk, .. } = self.host.settings;
            self.tell(Up::LogHeld(Pressure { held, log_memory, log_disk }));
            self.looks.told = held;
        }
        let rest =
            REST_PER_STREAM * (self.members.len() * StreamId::count(self.host.size())) as u32;
        self.looks.earliest = now + rest.max(FAST_LOOK);
        self.looks.next = Some(now + rest.max(SLOW_LOOK));
    }

    /// The bytes of a rank's log that have been read, and that no snapshot will release.
    fn held_for_a_line(&self, owner: Rank) -> u64 {
        let held = |stream| {
            let (mut start, mut end) = (Position::END, self.host.head(owner, stream)?);
            for (rank, name) in users(owner, stream) {
                let needs = self.host.needs(rank, name);
                let has_snapshot =
                    self.members.get(&rank).is_some_and(|it| it.life.snapshot.is_some());
                let volatile = if has_snapshot { Position::END } else { needs.volatile };
                (start, end) = (start.min(needs.durable).min(volatile), end.min(needs.live));
            }
            end.0.checked_sub(start.max(self.host.given_up(owner, stream)).0)
        };
        StreamId::all(self.host.settings.ranks).filter_map(held).sum()
    }

    /// The rank has forked `writer`, and waits.
    pub(super) fn image_begun(&mut self, rank: Rank, writer: i32, marks: Marks) {
        self.abandon_image(rank);
        if !process::is_alive(writer) {
            return;
        }
        self.ship();
        if self.host.board(rank).unreplayable.swap(false, SeqCst) {
            // Older recovery points would have to repeat it.
            self.discard_snapshot(rank);
            self.forget_checkpoints(rank);
            self.life(rank).start_is_unsound = true;
        }
        let streams = StreamId::all(self.host.settings.ranks);
        let needs = streams.map(|stream| (stream, self.host.volatile(rank, stream))).collect();
        let (point, began) = (RecoveryPoint { needs }, Instant::now());
        self.tell(Up::Stream(rank, StreamStep::Remember(marks)));
        self.life(rank).imaging = Some(ImageWriter { writer, point, marks, began });
        self.hold_log_for_lines(rank);
        let orders = self.host.orders(rank);
        orders.image_wanted.store(false, SeqCst);
        orders.image_writer.store(writer, SeqCst);
        self.host.signals(rank).orders.ring_regardless();
        self.tell_standing(rank);
    }

    pub(super) fn image_declined(&mut self, rank: Rank, reason: &str) {
        self.notice(format!(
            "no image of a rank: {reason}; until it has one, a lost host or `undying resume` \
             takes the job further back"
        ));
        self.host.orders(rank).image_wanted.store(false, SeqCst);
        self.abandon_image(rank);
        self.tell(Up::ImageDeclined(rank));
    }

    /// No line can come of this round, so the log is not kept for the other ranks' images.
    pub(super) fn drop_images(&mut self) {
        for rank in self.ranks() {
            self.host.orders(rank).image_wanted.store(false, SeqCst);
            self.abandon_image(rank);
            self.drop_offers(rank, |taken| taken.checkpoint.is_image);
        }
    }

    /// Stops the rank's writer, if it has one.
    pub(super) fn abandon_image(&mut self, rank: Rank) {
        if let Some(imaging) = self.life(rank).imaging.take() {
            process::kill(imaging.writer);
            let _ = fs::remove_file(self.store.image_draft(rank));
            self.hold_log_for_lines(rank);
        }
    }

    /// False if `pid` was not the rank's writer.
    pub(super) fn writer_ended(&mut self, rank: Rank, pid: i32, status: ExitStatus) -> bool {
        let Some(imaging) = self.life(rank).imaging.take_if(|imaging| imaging.writer == pid) else {
            return false;
        };
        let draft = self.store.image_draft(rank);
        let bytes = draft.metadata().map_or(0, |draft| draft.len());
        let cost = ImageCost { time: imaging.began.elapsed(), bytes };
        if !(status.success() && self.store_checkpoint(rank, &draft, imaging.marks, Some(cost))) {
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
        life.jumping = false;
        self.forget_checkpoints(rank);
        self.recover(rank, Some(refusal))
    }

    pub(super) fn prepare_for_last_line(&mut self) {
        self.told_terminated = true;
        self.terminated.store(true, SeqCst);
        self.members.keys().for_each(|&rank| self.host.orders(rank).stopping.store(true, SeqCst));
    }

    /// Whether the death of a wrapper or stub is part of a `SIGTERM` to the whole job.
    pub(super) fn is_being_terminated(&self) -> bool {
        let (since, is_told) = (Instant::now(), || self.terminated.load(SeqCst));
        while self.host.settings.images && !is_told() && since.elapsed() < SIGNAL_SPREAD {
            std::thread::sleep(FAST_LOOK);
        }
        self.host.settings.images && is_told()
    }
}
