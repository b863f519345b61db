//! A reduction over a run of consecutive ranks, grown at either end.

use crate::schedule::{Area, Schedule, Span};

/// A combine overwrites its right operand, so the value moves between two homes, and is copied out
/// of `Input` only when it must be.
pub(crate) struct Partial {
    pub value: Span,
    home: Span,
    spare: Span,
}

impl Partial {
    /// Starts from this rank's input. `home` is `Output` on a rank that has one.
    pub fn new(len: usize, home: Area) -> Partial {
        Partial {
            value: Area::Input.span(0, len),
            home: home.span(0, len),
            spare: Area::Scratch(0).span(0, len),
        }
    }

    /// Takes in the value of `peer`, which covers the ranks just before ours.
    pub fn prepend(&mut self, schedule: &mut Schedule, peer: usize) {
        if self.value.area == Area::Input {
            schedule.copy(self.value, self.home);
            self.value = self.home;
        }
        let theirs = self.vacant();
        schedule.receive(peer, theirs);
        schedule.combine(theirs, self.value);
    }

    /// Takes in the value of `peer`, which covers the ranks just after ours.
    pub fn append(&mut self, schedule: &mut Schedule, peer: usize) {
        let theirs = self.vacant();
        schedule.receive(peer, theirs);
        schedule.combine(self.value, theirs);
        self.value = theirs;
    }

    /// Never `home` while the value is in `Input`: in place, they are the same memory.
    fn vacant(&self) -> Span {
        if self.value == self.spare { self.home } else { self.spare }
    }
}
