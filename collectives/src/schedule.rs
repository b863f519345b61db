//! The steps that a strategy emits and a driver executes.

pub const SCRATCH_AREAS: usize = 2;

/// An array of items. In a reduction an item is one element of the vector; otherwise it is one
/// rank's whole block.
///
/// For an in-place collective the driver lays `Input` over the part of `Output` that holds this
/// rank's contribution. Every strategy allows for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Never written.
    Input,
    Output,
    /// Items like those of `Input`, owned by the driver.
    Scratch(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub area: Area,
    pub start: usize,
    pub len: usize,
}

impl Area {
    pub(crate) fn span(self, start: usize, len: usize) -> Span {
        Span { area: self, start, len }
    }

    pub(crate) fn item(self, index: usize) -> Span {
        self.span(index, 1)
    }
}

/// Peers are ranks of the team, or of the remote team if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The driver may skip a span of no bytes, provided that it skips the matching receive.
    Send {
        peer: usize,
        from: Span,
    },
    Receive {
        peer: usize,
        into: Span,
    },
    /// An empty message, never skipped.
    Signal {
        peer: usize,
    },
    Await {
        peer: usize,
    },
    Copy {
        from: Span,
        into: Span,
    },
    /// `right = left ∘ right`, item by item.
    Combine {
        left: Span,
        right: Span,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    steps: Vec<Step>,
    next: usize,
    scratch: [usize; SCRATCH_AREAS],
}

impl Schedule {
    /// The step to execute now, or `None` at the end.
    #[inline]
    pub fn current(&self) -> Option<Step> {
        self.steps.get(self.next).copied()
    }

    #[inline]
    pub fn advance(&mut self) {
        self.next += 1;
    }

    /// Starts again, as a persistent collective does.
    pub fn rewind(&mut self) {
        self.next = 0;
    }

    /// How many items each scratch area must hold.
    pub fn scratch_items(&self) -> [usize; SCRATCH_AREAS] {
        self.scratch
    }

    pub(crate) fn clear(&mut self) {
        self.steps.clear();
        self.next = 0;
        self.scratch = [0; SCRATCH_AREAS];
    }

    pub(crate) fn send(&mut self, peer: usize, from: Span) {
        self.steps.push(Step::Send { peer, from });
    }

    pub(crate) fn receive(&mut self, peer: usize, into: Span) {
        self.reserve(into);
        self.steps.push(Step::Receive { peer, into });
    }

    pub(crate) fn signal(&mut self, peer: usize) {
        self.steps.push(Step::Signal { peer });
    }

    pub(crate) fn await_signal(&mut self, peer: usize) {
        self.steps.push(Step::Await { peer });
    }

    pub(crate) fn copy(&mut self, from: Span, into: Span) {
        if from != into {
            self.reserve(into);
            self.steps.push(Step::Copy { from, into });
        }
    }

    pub(crate) fn combine(&mut self, left: Span, right: Span) {
        self.steps.push(Step::Combine { left, right });
    }

    fn reserve(&mut self, span: Span) {
        if let Area::Scratch(index) = span.area {
            self.scratch[index] = self.scratch[index].max(span.start + span.len);
        }
    }
}
