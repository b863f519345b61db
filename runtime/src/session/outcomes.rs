//! Calls whose result depends on timing: waiting until the protocol has decided each.

use undying_protocol::Pattern;
use undying_protocol::endpoint::{Decision, Want};

use super::{Completion, Endpoint, Guard, PendingId, Session};

impl AsMut<Endpoint> for Session {
    #[inline]
    fn as_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}

impl Guard {
    #[inline]
    pub(super) fn decide<T>(
        &mut self,
        blocking: bool,
        chosen: &mut Vec<u32>,
        mut ask: impl FnMut(&mut Decision, &mut Session, &mut Vec<u32>) -> Option<T>,
    ) -> T {
        if blocking {
            self.before_blocking();
        }
        if !self.endpoint.outcomes.is_replaying() {
            self.endpoint.medium.sockets.look_next();
            self.progress();
        }
        let mut decision = Decision::new(blocking);
        let result = self.wait_until(|session| ask(&mut decision, session, chosen));
        if !blocking && chosen.is_empty() {
            let Session { objects, endpoint, .. } = &mut **self;
            objects.channels.after_empty_poll(endpoint);
            if !decision.is_replayed() {
                self.after_empty_poll();
            }
        }
        result
    }

    /// Whether `ready` holds now.
    pub fn test(&mut self, mut ready: impl FnMut(&mut Session) -> bool) -> bool {
        self.with_scratch(|guard, chosen| {
            guard.choose(1, Want::One, false, |session, _| ready(session), chosen);
            !chosen.is_empty()
        })
    }

    /// Lists in `chosen` one or all of the indices below `count` for which `ready` holds.
    /// If `blocking`, it waits for at least one.
    pub fn choose(
        &mut self,
        count: usize,
        want: Want,
        blocking: bool,
        mut ready: impl FnMut(&mut Session, usize) -> bool,
        chosen: &mut Vec<u32>,
    ) {
        self.decide(blocking, chosen, |decision, session, chosen| {
            decision.choose(session, count, want, &mut ready, chosen)
        });
    }

    /// The message that a receive with `pattern` would get. Claim it before the guard is dropped.
    pub fn probe(&mut self, pattern: Pattern, blocking: bool) -> Option<(PendingId, Completion)> {
        self.life.notes.awaited = Some(pattern);
        let found = self.look_for(pattern, blocking);
        self.life.notes.awaited = None;
        found
    }

    fn look_for(&mut self, pattern: Pattern, blocking: bool) -> Option<(PendingId, Completion)> {
        self.with_scratch(|guard, chosen| {
            guard.decide(blocking, chosen, |decision, session, chosen| {
                decision.probe(&mut session.endpoint, &pattern, chosen)
            })
        })
    }

    pub(super) fn with_scratch<T>(
        &mut self,
        body: impl FnOnce(&mut Guard, &mut Vec<u32>) -> T,
    ) -> T {
        let mut scratch = std::mem::take(&mut self.life.scratch);
        let result = body(self, &mut scratch);
        self.life.scratch = scratch;
        result
    }
}
