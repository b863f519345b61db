//! Replaying a program that restores its own state.
//!
//! Such a process replays its prologue, and then jumps to where its checkpoint was taken. There it does
//! things that its first life did not, such as opening its output again, and may leave out others. So
//! until the journal ends, a call that is not the next one logged is simply made, and not logged.
//!
//! Its writes to a file may also be cut into other pieces than before, or have a line of their own among
//! them. The file is then *detached*: what the journal has of its contents is left out, and the program
//! really writes them again.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use undying_protocol::Position;
use undying_protocol::stream::Record;

use super::{Ask, Event, HAS_PARTS, Journal, decode, event, event_at, is_replaying, whole_body};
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

    pub fn detach(&mut self, name: &[u8]) {
        if has_jumped() && is_replaying() && !self.is_detached(name) {
            self.detached.push(name.to_vec());
            self.advance(self.cursor);
            self.find_next_call();
        }
    }

    pub fn is_detached(&self, name: &[u8]) -> bool {
        self.next.is_some() && self.detached.iter().any(|detached| detached == name)
    }

    /// The first event at or after `at` that is not left out.
    #[inline]
    pub(super) fn event_from(&mut self, mut at: Position) -> Option<Record> {
        loop {
            let record = event_at(&mut self.reader, at)?;
            let (kind, detail) = (record.word.kind() & !HAS_PARTS, record.word.argument());
            if self.detached.is_empty() || !event::concerns_contents(kind, detail) {
                return Some(record);
            }
            let subject = self.subject_of(at, record);
            if !self.detached.contains(&subject) {
                return Some(record);
            }
            let is_outcome = |next: &Record| {
                [Event::Outcome as u8, Event::Abandoned as u8].contains(&next.word.kind())
            };
            at =
                event_at(&mut self.reader, record.end()).filter(is_outcome).unwrap_or(record).end();
        }
    }

    fn subject_of(&mut self, from: Position, record: Record) -> Vec<u8> {
        decode(&mut &whole_body(&mut self.reader, from, record)[..])
    }

    pub fn jump(&mut self, to: Position) {
        HAS_JUMPED.store(true, Relaxed);
        self.advance(to);
        self.find_next_call();
    }

    /// Call when a snapshot is taken, since a replay from there has nothing to make up for.
    pub fn forget_jump(&mut self) {
        if self.next.is_none() {
            HAS_JUMPED.store(false, Relaxed);
            self.detached.clear();
        }
    }

    /// Whether a call may be one that the first life did not make. Even if only readings of the clock
    /// are left, such a call must not end the replay: messages may depend on them.
    pub(super) fn may_be_extra(&self) -> bool {
        let is_recovering = || self.next.is_some() && job::tether().board().recovering.load(SeqCst);
        has_jumped() && (is_replaying() || is_recovering())
    }

    /// Whether `ask` is the next event, reads of the clock aside. A change is also looked for behind
    /// events that changed nothing, which are then dropped: it must not be made twice.
    pub fn find_after_jump(&mut self, ask: Ask) -> bool {
        let mut at = self.cursor;
        while let Some(record) = self.next.and_then(|_| self.event_from(at)) {
            let (kind, detail) = (record.word.kind() & !HAS_PARTS, record.word.argument());
            let from = std::mem::replace(&mut at, record.end());
            if kind == Event::Clock as u8 {
                continue;
            }
            if (kind, detail) == (ask.event as u8, ask.detail)
                && self.subject_of(from, record) == ask.subject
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
