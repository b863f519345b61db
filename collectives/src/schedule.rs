//! The steps that a strategy emits and a driver executes.

/// Strategies have the first two. The last is the schedule's own.
pub const SCRATCH_AREAS: usize = 3;
const STAGE: Area = Area::Scratch(2);

/// An array of items. An item is an element of the vector in a reduction, a byte in a broadcast,
/// and otherwise one rank's whole block.
///
/// For an in-place collective the driver lays `Input` over the part of `Output` that holds this
/// rank's contribution. Every strategy allows for that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    /// Never written.
    Input,
    /// Where the result goes. A broadcast's data is here at the root too.
    Output,
    /// Number 0 or 1: items like those of `Input`, as many as the schedule writes.
    Scratch(usize),
}

/// Consecutive items of an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Where the items are.
    pub area: Area,
    /// The first item.
    pub start: usize,
    /// How many there are.
    pub len: usize,
}

impl Area {
    /// The `len` items from `start`.
    pub fn span(self, start: usize, len: usize) -> Span {
        Span { area: self, start, len }
    }

    /// One item.
    pub fn item(self, index: usize) -> Span {
        self.span(index, 1)
    }
}

impl Span {
    /// Piece `index` of `pieces` that differ in length by at most one.
    pub fn piece(self, index: usize, pieces: usize) -> Span {
        let edge = |index: usize| index * (self.len / pieces) + index.min(self.len % pieces);
        self.area.span(self.start + edge(index), edge(index + 1) - edge(index))
    }

    /// The items at the same places in another area.
    pub fn within(self, area: Area) -> Span {
        Span { area, ..self }
    }

    fn overlaps(self, other: Span) -> bool {
        self.area == other.area && self.start < other.end() && other.start < self.end()
    }

    fn end(self) -> usize {
        self.start + self.len
    }
}

/// Which operand of `left ∘ right` a peer's value is. The left one comes from lower ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// `theirs ∘ ours`
    Left,
    /// `ours ∘ theirs`
    Right,
}

/// Peers are ranks of the team, or of the remote team if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The driver may skip a span of no bytes, provided that it skips the matching receive.
    Send {
        peer: usize,
        from: Span,
    },
    /// A send to each of [`Schedule::audience`].
    Multicast {
        audience: usize,
        from: Span,
    },
    Receive {
        peer: usize,
        into: Span,
    },
    /// Combines a message with `ours` straight out of the log. `into` does not overlap `ours`, so
    /// any part can be done again, as it must be if the log moves meanwhile.
    Merge {
        peer: usize,
        side: Side,
        ours: Span,
        into: Span,
    },
    /// An empty message, never skipped.
    Signal {
        peer: usize,
    },
    Await {
        peer: usize,
    },
    /// A block of scratch may be wider than one of the program's, which then lies at its start.
    Copy {
        from: Span,
        into: Span,
    },
    /// Fills with zeros, so that no message holds what an earlier collective left.
    Clear {
        span: Span,
    },
    /// `right = left ∘ right`, item by item.
    Combine {
        left: Span,
        right: Span,
    },
}

/// What one rank does in one collective, in order.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    steps: Vec<Step>,
    audiences: Vec<Vec<usize>>,
    scratch: [usize; SCRATCH_AREAS],
    /// The driver can take a [`Step::Merge`].
    streams: bool,
    in_place: bool,
}

impl Schedule {
    /// Sends `from` to `peer`. It never waits.
    pub fn send(&mut self, peer: usize, from: Span) {
        self.steps.push(Step::Send { peer, from });
    }

    /// Sends `from` to each of `peers`, which are distinct. A large payload is logged once.
    pub fn multicast(&mut self, peers: impl IntoIterator<Item = usize>, from: Span) {
        match peers.into_iter().collect::<Vec<_>>() {
            peers if peers.len() < 2 => peers.into_iter().for_each(|peer| self.send(peer, from)),
            peers => {
                self.steps.push(Step::Multicast { audience: self.audiences.len(), from });
                self.audiences.push(peers);
            }
        }
    }

    /// Waits for the next message from `peer`.
    pub fn receive(&mut self, peer: usize, into: Span) {
        self.reserve(into);
        self.steps.push(Step::Receive { peer, into });
    }

    /// Waits for the next message from `peer`, and combines it with `ours` into `into`.
    /// That takes one pass, unless the two spans are the same memory.
    pub fn merge(&mut self, peer: usize, side: Side, ours: Span, into: Span) {
        let aliased = ours.overlaps(into)
            || self.in_place && (ours.area, into.area) == (Area::Input, Area::Output);
        let stage = STAGE.span(0, into.len);
        if self.streams && !aliased {
            self.reserve(into);
            self.steps.push(Step::Merge { peer, side, ours, into });
        } else if side == Side::Left {
            self.receive(peer, stage);
            self.copy(ours, into);
            self.combine(stage, into);
        } else {
            let theirs = if aliased { stage } else { into };
            self.receive(peer, theirs);
            self.combine(ours, theirs);
            self.copy(theirs, into);
        }
    }

    /// Sends `peer` an empty message.
    pub fn signal(&mut self, peer: usize) {
        self.steps.push(Step::Signal { peer });
    }

    /// Waits for a signal from `peer`.
    pub fn await_signal(&mut self, peer: usize) {
        self.steps.push(Step::Await { peer });
    }

    /// Copies items within this rank.
    pub fn copy(&mut self, from: Span, into: Span) {
        if from != into {
            self.reserve(into);
            self.steps.push(Step::Copy { from, into });
        }
    }

    /// `right = left ∘ right`, item by item.
    pub fn combine(&mut self, left: Span, right: Span) {
        self.steps.push(Step::Combine { left, right });
    }

    pub(crate) fn clear(&mut self, span: Span) {
        self.reserve(span);
        self.steps.push(Step::Clear { span });
    }

    pub(crate) fn begin(&mut self, streams: bool, in_place: bool) {
        self.steps.clear();
        self.audiences.clear();
        (self.scratch, self.streams, self.in_place) = ([0; SCRATCH_AREAS], streams, in_place);
    }

    fn reserve(&mut self, span: Span) {
        if let Area::Scratch(index) = span.area
            && let Some(items) = self.scratch.get_mut(index)
        {
            *items = span.start.saturating_add(span.len).max(*items);
        }
    }
}

/// What a driver needs.
#[doc(hidden)]
impl Schedule {
    #[inline]
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    #[inline]
    pub fn audience(&self, index: usize) -> &[usize] {
        &self.audiences[index]
    }

    /// How many items each scratch area must hold.
    #[inline]
    pub fn scratch_items(&self) -> [usize; SCRATCH_AREAS] {
        self.scratch
    }

    /// Whether the rank waits for several peers in a row, and several wait for it in the same way.
    pub fn fans_in_and_out(&self) -> bool {
        let (mut last, mut fans) = (None, [false; 2]);
        for step in &self.steps {
            let (direction, peer) = match *step {
                Step::Receive { peer, .. } | Step::Merge { peer, .. } | Step::Await { peer } => {
                    (0, Some(peer))
                }
                Step::Send { peer, .. } | Step::Signal { peer } => (1, Some(peer)),
                Step::Multicast { .. } => (1, None),
                Step::Copy { .. } | Step::Clear { .. } | Step::Combine { .. } => continue,
            };
            let before = last.replace((direction, peer));
            fans[direction] |=
                peer.is_none() || before.is_some_and(|it| it.0 == direction && it.1 != peer);
        }
        fans == [true; 2]
    }

    /// The first step that cannot be taken, given the number of peers, the items of `Input` and
    /// `Output`, and whether there is an operation to combine with.
    pub fn fault(&self, peers: usize, items: [usize; 2], combines: bool) -> Option<Step> {
        let readable = |span: Span| {
            let items = match span.area {
                Area::Input => Some(items[0]),
                Area::Output => Some(items[1]),
                Area::Scratch(index) => self.scratch.get(index).copied(),
            };
            span.start.checked_add(span.len).zip(items).is_some_and(|(end, items)| end <= items)
        };
        let writable = |span: Span| span.area != Area::Input && readable(span);
        let pair =
            |from: Span, into: Span| readable(from) && writable(into) && from.len == into.len;
        let are_peers = |audience: &[usize]| {
            let mut seen = vec![false; peers];
            audience.iter().all(|&peer| peer < peers && !std::mem::replace(&mut seen[peer], true))
        };
        self.steps.iter().copied().find(|&step| !match step {
            Step::Send { peer, from } => peer < peers && readable(from),
            Step::Multicast { audience, from } => {
                are_peers(self.audience(audience)) && readable(from)
            }
            Step::Receive { peer, into } => peer < peers && writable(into),
            Step::Merge { peer, ours, into, .. } => combines && peer < peers && pair(ours, into),
            Step::Signal { peer } | Step::Await { peer } => peer < peers,
            Step::Copy { from, into } => pair(from, into),
            Step::Clear { span } => writable(span),
            Step::Combine { left, right } => combines && pair(left, right),
        })
    }
}
