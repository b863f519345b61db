//! A reduction over a run of consecutive ranks, grown at either end.

use std::ops::Range;

use crate::schedule::{Area, Schedule, Side, Span};

/// A merge cannot write over its own operand, so the value moves between two homes, and is never
/// copied out of `Input` only to be combined.
pub(crate) struct Partial {
    pub value: Span,
    /// Where the next merge goes, and the one after it.
    homes: [Area; 2],
}

impl Partial {
    /// Starts from `value`. After `merges` of them it is in `home`, at the same places.
    pub fn new(value: Span, home: Area, merges: usize) -> Partial {
        let mut homes = [Area::Scratch(0), home];
        homes.rotate_left(merges % 2);
        Partial { value, homes }
    }

    /// Takes in the value of `peer`, which covers the ranks on that `side` of ours.
    pub fn merge(&mut self, schedule: &mut Schedule, peer: usize, side: Side) {
        if self.homes[0] == self.value.area {
            self.homes.reverse();
        }
        let into = self.value.within(self.homes[0]);
        schedule.merge(peer, side, self.value, into);
        self.value = into;
        self.homes.reverse();
    }
}

/// The tree by which an allreduce associates: the first ranks pair up to leave a power of two of
/// seats, and then neighbouring seats join, level by level. Strategies that follow it give the same bits.
#[derive(Clone, Copy)]
pub(crate) struct Seats {
    pub count: usize,
    pairs: usize,
}

impl Seats {
    pub fn new(size: usize) -> Seats {
        let count = 1 << size.ilog2();
        Seats { count, pairs: size - count }
    }

    pub fn of(self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The rank that speaks for a seat.
    pub fn holder(self, seat: usize) -> usize {
        if seat < self.pairs { 2 * seat + 1 } else { seat + self.pairs }
    }

    /// The rank before the holder, if it shares the seat.
    pub fn guest(self, seat: usize) -> Option<usize> {
        (seat < self.pairs).then_some(2 * seat)
    }

    /// Where the tree divides a run of ranks.
    pub fn split(self, ranks: Range<usize>) -> usize {
        let middle = (self.of(ranks.start) + self.of(ranks.end - 1)).div_ceil(2);
        if ranks.len() == 2 {
            ranks.start + 1
        } else {
            self.guest(middle).unwrap_or(self.holder(middle))
        }
    }
}

/// Reduces the vectors of `members` at one of them, `rank`. `split` gives the tree: it divides a run of
/// members, and leaves one alone on the left only of a pair.
pub(crate) fn fold(
    schedule: &mut Schedule,
    members: &[usize],
    rank: usize,
    into: Span,
    split: impl Fn(Range<usize>) -> usize,
) {
    let own = into.within(Area::Input);
    Fold { schedule, members, rank, own, split: &split }.join(0..members.len(), into, 0);
}

struct Fold<'a> {
    schedule: &'a mut Schedule,
    members: &'a [usize],
    rank: usize,
    own: Span,
    split: &'a dyn Fn(Range<usize>) -> usize,
}

impl Fold<'_> {
    /// `depth` vectors of scratch are in use.
    fn join(&mut self, run: Range<usize>, into: Span, depth: usize) {
        match self.members[run.clone()] {
            [only] if only == self.rank => return self.schedule.copy(self.own, into),
            [only] => return self.schedule.receive(only, into),
            [left, right] if right == self.rank => {
                return self.schedule.merge(left, Side::Left, self.own, into);
            }
            _ => {}
        }
        let middle = (self.split)(run.clone());
        let mut earlier = self.own;
        if self.members[run.start..middle] != [self.rank] {
            earlier = Area::Scratch(0).span(depth * into.len, into.len);
            self.join(run.start..middle, earlier, depth + 1);
        }
        match self.members[middle..run.end] {
            [right] if right != self.rank => self.schedule.merge(right, Side::Right, earlier, into),
            _ => {
                self.join(middle..run.end, into, depth + 1);
                self.schedule.combine(earlier, into);
            }
        }
    }
}
