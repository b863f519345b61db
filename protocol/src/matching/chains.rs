//! First-in, first-out queues, from which any member can leave in constant time.
//!
//! Members are small integers, such as slab keys.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

/// A member's neighbours. As the ends of a queue, its last member and its first.
#[derive(Clone, Copy)]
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

/// Queues by key.
#[derive(Clone)]
pub struct Chains<K> {
    /// No queue is empty.
    ends: FxHashMap<K, Pair>,
    links: Links,
}

impl<K> Default for Chains<K> {
    fn default() -> Self {
        Chains { ends: FxHashMap::default(), links: Links::default() }
    }
}

impl<K: Hash + Eq> Chains<K> {
    #[inline]
    pub fn first(&self, key: &K) -> Option<usize> {
        if self.ends.is_empty() { None } else { self.ends.get(key)?.first() }
    }

    pub fn push(&mut self, key: K, member: usize) {
        self.links.push(self.ends.entry(key).or_default(), member);
    }

    pub fn remove(&mut self, key: K, member: usize) {
        let Entry::Occupied(mut ends) = self.ends.entry(key) else {
            unreachable!("a member's queue exists");
        };
        self.links.remove(ends.get_mut(), member);
        if ends.get().first().is_none() {
            ends.remove();
        }
    }
}
