//! First-in, first-out queues by key, from which any member can leave in constant time.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use rustc_hash::FxHashMap;

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Pair {
    before: u32,
    after: u32,
}

/// Members are small integers, such as slab keys. Each is in at most one queue.
#[derive(Clone)]
pub struct Chains<K> {
    /// Each queue's last member (`before`) and first member (`after`). No queue is empty.
    ends: FxHashMap<K, Pair>,
    links: Vec<Pair>,
}

impl<K> Default for Chains<K> {
    fn default() -> Self {
        Chains { ends: FxHashMap::default(), links: Vec::new() }
    }
}

impl<K: Hash + Eq> Chains<K> {
    #[inline]
    pub fn first(&self, key: &K) -> Option<usize> {
        if self.ends.is_empty() { None } else { self.ends.get(key).map(|ends| ends.after as usize) }
    }

    pub fn push(&mut self, key: K, member: usize) {
        let alone = Pair { before: NONE, after: NONE };
        if self.links.len() <= member {
            self.links.resize(member + 1, alone);
        }
        let ends = self.ends.entry(key).or_insert(alone);
        self.links[member] = Pair { before: ends.before, after: NONE };
        match ends.before {
            NONE => ends.after = member as u32,
            last => self.links[last as usize].after = member as u32,
        }
        ends.before = member as u32;
    }

    pub fn remove(&mut self, key: K, member: usize) {
        let Pair { before, after } = self.links[member];
        let Entry::Occupied(mut ends) = self.ends.entry(key) else {
            unreachable!("a member's queue exists");
        };
        if before == NONE && after == NONE {
            ends.remove();
            return;
        }
        match before {
            NONE => ends.get_mut().after = after,
            _ => self.links[before as usize].after = after,
        }
        match after {
            NONE => ends.get_mut().before = before,
            _ => self.links[after as usize].before = before,
        }
    }
}
