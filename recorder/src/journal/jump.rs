//! Replaying a program that restores its own state.
//!
//! Such a process replays its prologue, and then jumps to where its checkpoint was taken. There it does
//! things that its first life did not, such as opening its output again, and may leave out others. So
//! until the journal ends, a call that is not the next one logged is simply made, and not logged.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use undying_protocol::Position;
use undying_protocol::stream::Record;

use super::{Ask, Event, HAS_PARTS, Journal, decode, event, event_at, whole_body};
use crate::job;

const PROLOGUE: Ask = Ask { event: Event::Prologue, subject: &[], detail: 0 };

static HAS_JUMPED: AtomicBool = AtomicBool::new(false);

pub fn has_jumped() -> bool {
    HAS_JUMPED.load(Relaxed)
}

/// What comes after such a record may be gone.
pub(super) fn is_last_before_jump(record: Record) -> bool {
    record.word.kind() == Event::Prologue as u8 && job::tether().board().jumping.load(SeqCst)
}

impl Journal {
    /// Returns where the prologue's part of the journal ends.
    pub fn end_prologue(&mut self) -> Position {
        self.skip_clock_reads();
        let logged_end = self.next.map(Record::end);
        if self.replay::<()>(PROLOGUE).is_none() {
            self.record(PROLOGUE, &(), None);
        }
        logged_end.unwrap_or_else(|| self.position())
    }

    pub fn jump(&mut self, to: Position) {
        HAS_JUMPED.store(true, Relaxed);
        self.advance(to);
        self.find_next_call();
    }

    /// Call when a snapshot is taken, since a replay from there has nothing to make up for.
    pub fn forget_jump(&mut self) {
        HAS_JUMPED.fetch_and(self.next_call.is_some(), Relaxed);
    }

    /// Whether `ask` is the next event, reads of the clock aside. A change is also looked for behind
    /// events that changed nothing, which are then dropped: it must not be made twice.
    pub(super) fn find_after_jump(&mut self, ask: Ask) -> bool {
        let mut at = self.cursor;
        while let Some(record) = self.next.and_then(|_| event_at(&mut self.reader, at)) {
            let (kind, detail) = (record.word.kind() & !HAS_PARTS, record.word.argument());
            let from = std::mem::replace(&mut at, record.end());
            if kind == Event::Clock as u8 {
                continue;
            }
            if (kind, detail) == (ask.event as u8, ask.detail)
                && decode::<Vec<u8>>(&mut &whole_body(&mut self.reader, from, record)[..])
                    == ask.subject
            {
                self.drop_until(record);
                return true;
            }
            if event::has_effect(kind, detail) || !event::has_effect(ask.event as u8, ask.detail) {
                break;
            }
        }
        false
    }

    fn drop_until(&mut self, record: Record) {
        self.skip_clock_reads();
        while let Some(dropped) = self.next.filter(|&next| next != record) {
            self.advance(dropped.end());
            self.skip_clock_reads();
        }
    }
}
