//! What the layers above message passing keep behind the session's lock.

use slab::Slab;
use undying_collectives::channel::Channels;

use crate::collective::{Strategies, Workspaces};
use crate::communicator::Repeats;
use crate::request::{Request, RequestId};
use crate::session::{Endpoint, Voters};

#[derive(Default)]
pub struct Objects {
    /// A slot is freed only by a call of the program's, so identifiers do not depend on timing.
    pub(crate) requests: Slab<Request>,
    /// The collectives that still have messages to send or receive.
    pub(crate) running: Vec<RequestId>,
    pub(crate) workspaces: Workspaces,
    pub(crate) strategies: Strategies,
    /// Counts the communicators made without a parent.
    pub(crate) creations: Repeats,
    pub(crate) channels: Channels,
    pub(crate) voters: Voters,
}

// SAFETY: the reference counts inside, and every clone of them, are touched only under the lock.
unsafe impl Send for Objects {}

impl Objects {
    pub(crate) fn has_active_requests(&self) -> bool {
        self.requests.iter().any(|(_, request)| request.is_active())
    }

    pub(crate) fn end_prologue(&mut self) {
        self.requests.iter_mut().for_each(|(_, request)| request.early = true);
        self.channels.end_prologue();
    }

    pub(crate) fn has_late_requests(&self) -> bool {
        self.requests.iter().any(|(_, request)| !request.early)
    }

    /// For a rank that has left its job. They are leaked, since posted receives may point into them.
    pub fn forget_requests(&mut self) {
        self.running.clear();
        std::mem::forget(std::mem::take(&mut self.requests));
    }

    /// Advances the channels and the nonblocking collectives, and says whether any moved.
    #[inline]
    pub(crate) fn progress(&mut self, endpoint: &mut Endpoint) -> bool {
        let mut progressed = self.channels.progress(endpoint);
        if !self.running.is_empty() {
            self.running.retain(|id| {
                let execution = self.requests[id.0].execution();
                progressed |= execution.advance(endpoint);
                !execution.is_ready()
            });
        }
        progressed
    }
}
