//! The pending-tag queues: an index of messages that still lie, unasked for, in their streams.

use slab::Slab;

use super::chains::Chains;
use super::{Pattern, SHAPES};
use crate::message::Logged;
use crate::{Position, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingId(usize);

#[derive(Clone, Default)]
pub struct PendingMessages {
    messages: Slab<Logged>,
    /// Each unclaimed message is in one queue per shape of pattern, in order of arrival.
    by_pattern: [Chains<Pattern>; SHAPES],
    /// Claimed messages stay here too: their bytes are still needed.
    by_source: Chains<Rank>,
}

impl PendingMessages {
    pub fn insert(&mut self, message: Logged) -> PendingId {
        let key = self.messages.insert(message);
        let envelope = message.header.envelope;
        for (shape, queues) in self.by_pattern.iter_mut().enumerate() {
            queues.push(Pattern::of_shape(&envelope, shape), key);
        }
        self.by_source.push(envelope.peer, key);
        PendingId(key)
    }

    /// The earliest unclaimed message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&self, pattern: &Pattern) -> Option<PendingId> {
        self.by_pattern[pattern.shape()].first(pattern).map(PendingId)
    }

    pub fn get(&self, id: PendingId) -> &Logged {
        &self.messages[id.0]
    }

    /// Hides a message from [`PendingMessages::find`].
    pub fn claim(&mut self, id: PendingId) {
        let envelope = self.messages[id.0].header.envelope;
        for (shape, queues) in self.by_pattern.iter_mut().enumerate() {
            queues.remove(Pattern::of_shape(&envelope, shape), id.0);
        }
    }

    /// Forgets a claimed message.
    pub fn remove(&mut self, id: PendingId) -> Logged {
        let message = self.messages.remove(id.0);
        self.by_source.remove(message.header.envelope.peer, id.0);
        message
    }

    /// Every message, claimed or not, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Logged> {
        self.messages.iter().map(|(_, message)| message)
    }

    /// Where the oldest message from `source` starts.
    pub fn oldest(&self, source: Rank) -> Option<Position> {
        self.by_source.first(&source).map(|key| self.messages[key].first.start)
    }
}
