//! A reduction over a run of consecutive ranks, grown at either end.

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
}

/// Reduces the vectors of `members` at one of them, `rank`, along the tree of [`Seats`].
pub(crate) fn fold(schedule: &mut Schedule, members: &[usize], rank: usize, into: Span) {
    let seats = Seats::new(members.len());
    Fold { schedule, members, rank, seats, own: into.within(Area::Input) }.join(
        0,
        seats.count,
        into,
        0,
    );
}

struct Fold<'a> {
    schedule: &'a mut Schedule,
    members: &'a [usize],
    rank: usize,
    seats: Seats,
    own: Span,
}

impl Fold<'_> {
    /// The one member in `count` seats from `first`, if there is only one.
    fn sole(&self, first: usize, count: usize) -> Option<usize> {
        (count == 1 && self.seats.guest(first).is_none())
            .then(|| self.members[self.seats.holder(first)])
    }

    /// `depth` vectors of scratch are in use.
    fn join(&mut self, first: usize, count: usize, into: Span, depth: usize) {
        let (half, spare) = (count / 2, Area::Scratch(0).span(depth * into.len, into.len));
        let (left, right) = match (count, self.seats.guest(first)) {
            (1, None) => return self.fetch(self.members[self.seats.holder(first)], into),
            (1, Some(guest)) => (Some(self.members[guest]), Some(self.members[guest + 1])),
            _ => (self.sole(first, half), self.sole(first + half, half)),
        };
        let earlier = match (left, right) {
            (Some(left), _) if left == self.rank => self.own,
            (Some(left), Some(right)) if right == self.rank => {
                return self.schedule.merge(left, Side::Left, self.own, into);
            }
            (Some(left), _) => {
                self.fetch(left, spare);
                spare
            }
            (None, _) => {
                self.join(first, half, spare, depth + 1);
                spare
            }
        };
        match right {
            Some(right) if right != self.rank => {
                return self.schedule.merge(right, Side::Right, earlier, into);
            }
            Some(own) => self.fetch(own, into),
            None => self.join(first + half, half, into, depth + 1),
        }
        self.schedule.combine(earlier, into);
    }

    fn fetch(&mut self, member: usize, into: Span) {
        match member == self.rank {
            true => self.schedule.copy(self.own, into),
            false => self.schedule.receive(member, into),
        }
    }
}
