//! First-in, first-out queues, from which any member can leave in constant time.
//!
//! Members are small integers, such as slab keys.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::Pattern;
use crate::Tag;

const NONE: u32 = u32::MAX;

/// A member's neighbours. As the ends of a queue, its last member and its first.
#[derive(Clone, Copy, Debug)]
pub struct Pair {
    before: u32,
    after: u32,
}

impl Default for Pair {
    #[inline]
    fn default() -> Pair {
        Pair { before: NONE, after: NONE }
    }
}

impl Pair {
    #[inline]
    pub fn first(&self) -> Option<usize> {
        (self.after != NONE).then_some(self.after as usize)
    }
}

/// The insides of some queues, whose ends the caller keeps. Each member is in at most one.
#[derive(Clone, Default)]
pub struct Links(Vec<Pair>);

impl Links {
    #[inline]
    pub fn next(&self, member: usize) -> Option<usize> {
        self.0[member].first()
    }

    /// `member` and those behind it.
    #[inline]
    pub fn onward(&self, member: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(member, |&member| self.next(member))
    }

    #[inline(always)]
    pub fn push(&mut self, ends: &mut Pair, member: usize) {
        if self.0.len() <= member {
            self.0.resize(member + 1, Pair::default());
        }
        self.0[member] = Pair { before: ends.before, after: NONE };
        match ends.before {
            NONE => ends.after = member as u32,
            last => self.0[last as usize].after = member as u32,
        }
        ends.before = member as u32;
    }

    #[inline(always)]
    pub fn remove(&mut self, ends: &mut Pair, member: usize) {
        let Pair { before, after } = self.0[member];
        match before {
            NONE => ends.after = after,
            _ => self.0[before as usize].after = after,
        }
        match after {
            NONE => ends.before = before,
            _ => self.0[after as usize].before = before,
        }
    }
}

/// Queues by pattern. The caller knows each member's, as `pattern_of`, and none is kept here: a table of a
/// million queues then still fits in the caches.
#[derive(Clone, Default)]
pub struct Chains {
    /// No queue is empty.
    ends: HashTable<Pair>,
    links: Links,
}

/// Programs count their tags up, so a few in a row share a cache line of the table. Its top bits tell
/// neighbours apart.
fn hash(pattern: Pattern) -> u64 {
    const RUN: i32 = 8;
    let place = pattern.tag.map_or(0, |tag| tag.0.rem_euclid(RUN));
    let run = Pattern { tag: pattern.tag.map(|tag| Tag(tag.0 - place)), ..pattern };
    FxBuildHasher.hash_one(run).wrapping_add(place as u64 * (1 << 57 | 1))
}

impl Chains {
    #[inline]
    pub fn first(&self, pattern: Pattern, pattern_of: impl Fn(usize) -> Pattern) -> Option<usize> {
        if self.ends.is_empty() {
            return None;
        }
        self.ends.find(hash(pattern), |ends| pattern_of(ends.after as usize) == pattern)?.first()
    }

    /// Makes room for `queues` in all, since growing by steps would visit every member at each.
    pub fn reserve(&mut self, queues: usize, pattern_of: impl Fn(usize) -> Pattern) {
        let more = queues.saturating_sub(self.ends.len());
        self.ends.reserve(more, |ends| hash(pattern_of(ends.after as usize)));
    }

    pub fn push(&mut self, member: usize, pattern_of: impl Fn(usize) -> Pattern) {
        let (pattern, of) = (pattern_of(member), |ends: &Pair| pattern_of(ends.after as usize));
        let entry = self.ends.entry(hash(pattern), |ends| of(ends) == pattern, |it| hash(of(it)));
        self.links.push(entry.or_insert(Pair::default()).into_mut(), member);
    }

    pub fn remove(&mut self, member: usize, pattern_of: impl Fn(usize) -> Pattern) {
        let pattern = pattern_of(member);
        let is_its_own = |ends: &Pair| pattern_of(ends.after as usize) == pattern;
        let mut ends = self.ends.find_entry(hash(pattern), is_its_own).expect("it is in a queue");
        self.links.remove(ends.get_mut(), member);
        if ends.get().first().is_none() {
            ends.remove();
        }
    }
}
