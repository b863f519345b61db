//! Receives that wait for a message, in the order in which they were posted.

use super::chains::{Chains, Links, Pair};
use super::{GLANCE, Pattern, SHAPES};
use crate::{Envelope, Posting, Rank};

#[derive(Clone, Copy)]
struct Entry {
    pattern: Pattern,
    posting: Posting,
    is_indexed: bool,
}

/// Receives are named by small integers of the caller's choosing.
#[derive(Clone)]
pub struct PostedReceives {
    entries: Vec<Entry>,
    by_pattern: [Chains; SHAPES],
    /// The receives that are not indexed. All were posted after those that are.
    recent: Pair,
    links: Links,
    count: usize,
    indexed: usize,
    /// How many receives name each source.
    by_source: Vec<u32>,
    /// The sources that some receive names, and perhaps a few that none names any more.
    named: Vec<Rank>,
    is_named: Vec<bool>,
    from_any: usize,
}

impl PostedReceives {
    pub fn new(ranks: u32) -> PostedReceives {
        PostedReceives {
            by_pattern: Default::default(),
            entries: Vec::new(),
            recent: Pair::default(),
            links: Links::default(),
            count: 0,
            indexed: 0,
            by_source: vec![0; ranks as usize],
            named: Vec::new(),
            is_named: vec![false; ranks as usize],
            from_any: 0,
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, receive: usize, pattern: Pattern, posting: Posting) {
        let entry = Entry { pattern, posting, is_indexed: false };
        if self.entries.len() <= receive {
            self.entries.resize(receive + 1, entry);
        }
        self.entries[receive] = entry;
        self.links.push(&mut self.recent, receive);
        self.count += 1;
        let Some(source) = pattern.source else {
            self.from_any += 1;
            return;
        };
        self.by_source[source.index()] += 1;
        if !std::mem::replace(&mut self.is_named[source.index()], true) {
            self.named.push(source);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, receive: usize) {
        let Entry { pattern, is_indexed, .. } = &self.entries[receive];
        self.count -= 1;
        if *is_indexed {
            self.indexed -= 1;
            self.by_pattern[pattern.shape()].remove(receive, |it| self.entries[it].pattern);
        } else {
            self.links.remove(&mut self.recent, receive);
        }
        match pattern.source {
            Some(source) => self.by_source[source.index()] -= 1,
            None => self.from_any -= 1,
        }
    }

    /// The earliest receive that accepts `envelope`.
    #[inline(always)]
    pub fn find(&mut self, envelope: &Envelope) -> Option<usize> {
        if self.indexed > 0
            && let found @ Some(_) = self.look_up(*envelope)
        {
            return found;
        }
        let mut next = self.recent.first();
        for _ in 0..GLANCE {
            let receive = next?;
            if self.entries[receive].pattern.accepts(envelope) {
                return next;
            }
            next = self.links.next(receive);
        }
        self.index_recent();
        self.look_up(*envelope)
    }

    #[inline(never)]
    fn index_recent(&mut self) {
        for receive in self.links.onward(std::mem::take(&mut self.recent).first()) {
            self.entries[receive].is_indexed = true;
            let pattern_of = |receive: usize| self.entries[receive].pattern;
            self.by_pattern[pattern_of(receive).shape()].push(receive, pattern_of);
        }
        self.indexed = self.count;
    }

    #[inline(never)]
    fn look_up(&self, envelope: Envelope) -> Option<usize> {
        let pattern_of = |receive: usize| self.entries[receive].pattern;
        (self.by_pattern.iter().enumerate())
            .filter_map(|(shape, it)| it.first(Pattern::of_shape(&envelope, shape), pattern_of))
            .min_by_key(|&receive| self.entries[receive].posting)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether any receive could accept a message from `source`.
    #[inline]
    pub fn awaits(&self, source: Rank) -> bool {
        self.from_any > 0 || self.by_source[source.index()] > 0
    }

    #[inline]
    pub(crate) fn awaits_any_source(&self) -> bool {
        self.from_any > 0
    }

    /// The `index`th source that a receive names. Sources before `index` keep their places.
    #[inline]
    pub fn named_source(&mut self, index: usize) -> Option<Rank> {
        loop {
            let source = *self.named.get(index)?;
            if self.by_source[source.index()] > 0 {
                return Some(source);
            }
            self.is_named[source.index()] = false;
            self.named.swap_remove(index);
        }
    }
}
