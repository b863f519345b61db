//! Receives that wait for a message, in the order in which they were posted.

use super::chains::Chains;
use super::{Pattern, SHAPES};
use crate::{Envelope, Posting, Rank};

/// Receives are named by small integers of the caller's choosing.
#[derive(Clone)]
pub struct PostedReceives {
    by_pattern: [Chains<Pattern>; SHAPES],
    postings: Vec<Posting>,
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
            postings: Vec::new(),
            by_source: vec![0; ranks as usize],
            named: Vec::new(),
            is_named: vec![false; ranks as usize],
            from_any: 0,
        }
    }

    pub fn insert(&mut self, receive: usize, pattern: Pattern, posting: Posting) {
        if self.postings.len() <= receive {
            self.postings.resize(receive + 1, posting);
        }
        self.postings[receive] = posting;
        self.by_pattern[pattern.shape()].push(pattern, receive);
        let Some(source) = pattern.source else {
            self.from_any += 1;
            return;
        };
        self.by_source[source.index()] += 1;
        if !std::mem::replace(&mut self.is_named[source.index()], true) {
            self.named.push(source);
        }
    }

    pub fn remove(&mut self, receive: usize, pattern: Pattern) {
        self.by_pattern[pattern.shape()].remove(pattern, receive);
        match pattern.source {
            Some(source) => self.by_source[source.index()] -= 1,
            None => self.from_any -= 1,
        }
    }

    /// The earliest receive that accepts `envelope`.
    pub fn find(&self, envelope: &Envelope) -> Option<usize> {
        (self.by_pattern.iter().enumerate())
            .filter_map(|(shape, queues)| queues.first(&Pattern::of_shape(envelope, shape)))
            .min_by_key(|&receive| self.postings[receive])
    }

    /// Whether any receive could accept a message from `source`.
    #[inline]
    pub fn awaits(&self, source: Rank) -> bool {
        self.from_any > 0 || self.by_source[source.index()] > 0
    }

    #[inline]
    pub fn awaits_any_source(&self) -> bool {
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
