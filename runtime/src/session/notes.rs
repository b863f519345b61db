//! What this rank tells those who watch it. A call that is served soon pays almost nothing for it.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use undying_log::{Armed, Grace, Notebook};
use undying_protocol::label::{Call, Label};
use undying_protocol::notes::{Deed, Mismatch, Moment, Wait};
use undying_protocol::{Pattern, Rank};

use super::life::now;
use super::{Guard, Session};

/// A wait is published once it has lasted this long, and that of a poller again as often.
const WORTH_TELLING: Duration = Duration::from_millis(20);
/// How many empty polls go by between two looks at the clock.
const POLLS_PER_LOOK: u32 = 32;
/// How long a full timeline waits to be copied before it drops moments instead.
const PAUSE: Duration = Duration::from_micros(200);
const PAUSES: u32 = 5_000;

#[derive(Default)]
pub(super) struct Notes {
    /// What the current call looks for without having posted it.
    pub awaited: Option<Pattern>,
    collective: Option<(Call, Option<Rank>)>,
    empty_polls: u32,
    /// How far the rank had got when its polls began to be in vain, when that was, and when it last said so.
    polling: ((u64, u64), Duration, Duration),
}

impl Notes {
    /// Another host's clock starts elsewhere.
    pub fn forget_times(&mut self) {
        self.polling = Default::default();
    }
}

pub(super) struct Timeline {
    notebook: Notebook<'static>,
    is_waiting: bool,
    is_dropping: bool,
}

impl Timeline {
    pub fn new(notebook: Notebook<'static>) -> Timeline {
        Timeline { notebook, is_waiting: false, is_dropping: false }
    }

    #[cold]
    #[inline(never)]
    pub fn add(&mut self, deed: Deed) {
        self.is_waiting = deed == Deed::Waits;
        let moment = Moment { time: now().as_nanos() as u64, deed };
        for _ in 0..PAUSES {
            if self.notebook.add_moment(moment) {
                self.is_dropping = false;
                return;
            } else if self.is_dropping {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        self.is_dropping = true;
        self.notebook.dropped_moments().fetch_add(1, Relaxed);
    }
}

impl Session {
    fn notebook(&self) -> Option<Notebook<'static>> {
        self.endpoint.medium.tether.map(|tether| tether.host.notebook(tether.rank))
    }

    #[inline]
    pub(crate) fn note_collective(&mut self, call: Call, root: Option<Rank>) {
        self.life.notes.collective = Some((call, root));
    }

    #[cold]
    pub(crate) fn note_mismatch(&mut self, own: Call, peer: Rank, label: Label) {
        if let Some((tether, theirs)) = self.endpoint.medium.tether.zip(label.call()) {
            let mismatch = Mismatch { own, peer, theirs };
            if tether.host.notebook(tether.rank).note_first_mismatch(mismatch) {
                tether.notice(mismatch.describe(tether.rank));
            }
        }
    }

    pub(super) fn note_replay(&self) {
        let done =
            self.endpoint.sends() + self.life.received_before + self.endpoint.traffic().received;
        self.notebook().inspect(|notebook| notebook.replayed().store(done, Relaxed));
    }

    #[inline]
    pub(super) fn note_rest(&mut self) {
        if let Some(timeline) = self.endpoint.medium.timeline.as_mut().filter(|it| !it.is_waiting) {
            timeline.add(Deed::Waits);
        }
    }

    #[inline]
    pub(super) fn note_empty_poll(&mut self) {
        let polls = &mut self.life.notes.empty_polls;
        *polls = polls.wrapping_add(1);
        if polls.is_multiple_of(POLLS_PER_LOOK) {
            self.note_polling();
        }
    }

    /// Nothing withdraws this wait. It counts while it is fresh, and the rank's progress is the same.
    #[cold]
    fn note_polling(&mut self) {
        let (progress, now) = (self.endpoint.medium.board.progress(), now());
        let (before, since, told) = self.life.notes.polling;
        if progress != before || told.is_zero() {
            self.life.notes.polling = (progress, now, now);
        } else if now - told >= WORTH_TELLING {
            self.life.notes.polling = (progress, since, now);
            self.publish_wait(since, true);
        }
    }

    fn publish_wait(&self, since: Duration, polling: bool) {
        let (board, notes) = (self.endpoint.medium.board, &self.life.notes);
        let Some(notebook) = self.notebook() else { return };
        notebook.publish_wait(&Wait {
            incarnation: board.started().incarnation,
            since: since.as_nanos() as u64,
            renewed: now().as_nanos() as u64,
            polling,
            threads: self.life.many_threads,
            progress: board.progress(),
            collective: notes.collective,
            ..self.endpoint.describe_wait(notes.awaited)
        });
    }
}

impl Guard {
    /// Sleeps until a message comes. `first` is when this wait first slept.
    pub(super) fn sleep(&mut self, armed: Armed, first: &mut Option<(Duration, Grace)>) {
        let (bell, now) = (&self.endpoint.medium.signals.messages, now());
        let (since, grace) = first.get_or_insert((now, Grace::default()));
        let limit = grace.limit(&armed, now);
        if let Some(left) = WORTH_TELLING.checked_sub(now - *since) {
            return self
                .standing_aside(|| bell.sleep(armed, Some(left.min(limit.unwrap_or(left)))));
        }
        self.publish_wait(*since, false);
        self.standing_aside(|| bell.sleep(armed, limit));
        self.notebook().inspect(Notebook::withdraw_wait);
    }
}
