//! The pending-tag queues: an index of messages that still lie, unasked for, in their streams.

use slab::Slab;

use super::chains::{Chains, Links, Pair};
use super::{GLANCE, Pattern, SHAPES};
use crate::message::Logged;
use crate::{Position, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingId(usize);

#[derive(Clone)]
struct Entry {
    message: Logged,
    is_indexed: [bool; SHAPES],
}

#[derive(Clone, Default)]
pub struct PendingMessages {
    entries: Slab<Entry>,
    /// In order of arrival.
    unclaimed: Pair,
    arrivals: Links,
    /// For each shape of pattern, an index of the unclaimed messages before `unindexed`.
    by_pattern: [Chains; SHAPES],
    unindexed: [Option<usize>; SHAPES],
    /// Claimed messages stay here: their bytes are still needed.
    by_source: Vec<Pair>,
    source_links: Links,
}

fn patterns(entries: &Slab<Entry>, shape: usize) -> impl Fn(usize) -> Pattern {
    move |key| Pattern::of_shape(&entries[key].message.header.envelope, shape)
}

impl PendingMessages {
    pub fn insert(&mut self, message: Logged) -> PendingId {
        let key = self.entries.insert(Entry { message, is_indexed: [false; SHAPES] });
        self.arrivals.push(&mut self.unclaimed, key);
        self.unindexed.iter_mut().for_each(|first| _ = first.get_or_insert(key));
        let source = message.header.envelope.peer.index();
        if self.by_source.len() <= source {
            self.by_source.resize(source + 1, Pair::default());
        }
        self.source_links.push(&mut self.by_source[source], key);
        PendingId(key)
    }

    /// The earliest unclaimed message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<PendingId> {
        self.unclaimed.first().and_then(|_| self.search(*pattern)).map(PendingId)
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<usize> {
        let shape = pattern.shape();
        let index = &mut self.by_pattern[shape];
        if let found @ Some(_) = index.first(pattern, patterns(&self.entries, shape)) {
            return found;
        }
        let mut recent = self.arrivals.onward(self.unindexed[shape]);
        let fits = |&key: &usize| pattern.accepts(&self.entries[key].message.header.envelope);
        if let found @ Some(_) = recent.by_ref().take(GLANCE).find(fits) {
            return found;
        }
        recent.next()?;
        index.reserve(self.entries.len(), patterns(&self.entries, shape));
        for key in self.arrivals.onward(self.unindexed[shape].take()) {
            self.entries[key].is_indexed[shape] = true;
            index.push(key, patterns(&self.entries, shape));
        }
        index.first(pattern, patterns(&self.entries, shape))
    }

    pub fn get(&self, id: PendingId) -> &Logged {
        &self.entries[id.0].message
    }

    /// Hides a message from [`PendingMessages::find`].
    pub fn claim(&mut self, PendingId(key): PendingId) {
        for (shape, &is_indexed) in self.entries[key].is_indexed.iter().enumerate() {
            if is_indexed {
                self.by_pattern[shape].remove(key, patterns(&self.entries, shape));
            } else if self.unindexed[shape] == Some(key) {
                self.unindexed[shape] = self.arrivals.next(key);
            }
        }
        self.arrivals.remove(&mut self.unclaimed, key);
    }

    /// Forgets a claimed message.
    pub fn remove(&mut self, id: PendingId) -> Logged {
        let message = self.entries.remove(id.0).message;
        self.source_links.remove(&mut self.by_source[message.header.envelope.peer.index()], id.0);
        message
    }

    /// Every message, claimed or not, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Logged> {
        self.entries.iter().map(|(_, entry)| &entry.message)
    }

    /// Where the oldest message from `source` starts.
    pub fn oldest(&self, source: Rank) -> Option<Position> {
        Some(self.entries[self.by_source.get(source.index())?.first()?].message.first.start)
    }
}
