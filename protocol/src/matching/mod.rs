//! MPI's matching rules: the messages that nobody has asked for yet, and the receives that wait.
//!
//! What is sought is usually among the first few. Otherwise the entries are indexed by pattern, once
//! each, so no search passes over more than those few.

mod chains;
mod pending;
mod posted;

pub use pending::{PendingId, PendingMessages};
pub use posted::PostedReceives;

use serde::{Deserialize, Serialize};

use crate::{Class, Context, Envelope, Rank, Tag};

/// What a receive or probe accepts. `None` is a wildcard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    pub source: Option<Rank>,
    pub context: Context,
    pub tag: Option<Tag>,
    pub class: Class,
}

impl Pattern {
    /// The pattern that accepts this envelope alone.
    #[inline]
    pub fn exactly(envelope: &Envelope) -> Pattern {
        let Envelope { peer, context, tag, class } = *envelope;
        Pattern { source: Some(peer), context, tag: Some(tag), class }
    }

    #[inline]
    pub fn accepts(&self, envelope: &Envelope) -> bool {
        self.context == envelope.context
            && self.class == envelope.class
            && self.source.is_none_or(|source| source == envelope.peer)
            && self.tag.is_none_or(|tag| tag == envelope.tag)
    }

    #[inline]
    pub(crate) fn bound_to(self, source: Rank) -> Pattern {
        Pattern { source: Some(source), ..self }
    }

    /// Which of the four combinations of wildcards this is.
    #[inline]
    fn shape(&self) -> usize {
        2 * usize::from(self.source.is_none()) + usize::from(self.tag.is_none())
    }

    /// The pattern of a given shape that accepts this envelope.
    fn of_shape(envelope: &Envelope, shape: usize) -> Pattern {
        Pattern {
            source: (shape & 2 == 0).then_some(envelope.peer),
            tag: (shape & 1 == 0).then_some(envelope.tag),
            ..Pattern::exactly(envelope)
        }
    }
}

const SHAPES: usize = 4;
/// How many entries a search looks at before it indexes them.
const GLANCE: usize = 8;
