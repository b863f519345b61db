//! Calls whose result depends on timing. Each outcome is logged, and a replay waits for the same.

use undying_protocol::determinant::MAX_CHOICES;
use undying_protocol::endpoint::Medium;
use undying_protocol::{Divergence, Pattern, Rank};

use super::{Completion, Guard, PendingId, Session};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    One,
    Every,
}

impl Guard {
    /// Logs or replays one outcome. `look` lists the choices that are ready now, and `is_ready`
    /// says whether one that was ready in an earlier life is so again.
    fn decide<S>(
        &mut self,
        blocking: bool,
        chosen: &mut Vec<u32>,
        subject: &mut S,
        look: impl Fn(&mut S, &mut Session, &mut Vec<u32>),
        is_ready: impl Fn(&mut S, &mut Session, u32) -> Option<bool>,
    ) {
        chosen.clear();
        if !self.endpoint.outcomes.is_replaying() {
            self.progress();
        }
        // A snapshot that is taken during this wait wakes in it, and then has an outcome to replay.
        let replayed = self.wait_until(|session| {
            if session.endpoint.outcomes.is_replaying() {
                session.endpoint.outcomes.replay(chosen);
                return Some(true);
            }
            look(subject, session, chosen);
            (!blocking || !chosen.is_empty()).then_some(false)
        });
        if !replayed {
            if self.endpoint.is_replaying() || self.endpoint.medium.process_is_replaying() {
                self.poll_diverged("no further poll");
            }
            self.endpoint.outcomes.store(chosen);
            if chosen.is_empty() {
                self.after_empty_poll();
            }
            return;
        }
        let fits = |guard: &mut Guard, subject: &mut S, choice| {
            guard.wait_until(|session| match is_ready(subject, session, choice) {
                Some(ready) => ready.then_some(true),
                None => Some(false),
            })
        };
        if blocking && chosen.is_empty()
            || !chosen.iter().all(|&choice| fits(self, subject, choice))
        {
            self.poll_diverged("the outcome of a different call");
        }
    }

    #[cold]
    fn poll_diverged(&mut self, logged: &str) {
        self.endpoint.medium.diverged(Divergence::new("a test, probe or wait", logged, "this one"));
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
        let most = if want == Want::One { 1 } else { MAX_CHOICES };
        self.decide(
            blocking,
            chosen,
            &mut ready,
            |ready, session, chosen| {
                chosen.extend(
                    (0..count)
                        .filter(|&index| ready(session, index))
                        .take(most)
                        .map(|index| index as u32),
                );
            },
            |ready, session, choice| {
                ((choice as usize) < count).then(|| ready(session, choice as usize))
            },
        );
    }

    /// The message that a receive with `pattern` would get. Claim it before the guard is dropped.
    pub fn probe(&mut self, pattern: Pattern, blocking: bool) -> Option<(PendingId, Completion)> {
        if blocking && pattern.source.is_some() {
            return Some(self.wait_until(|session| session.endpoint.peek(&pattern)));
        }
        let mut found = None;
        self.with_scratch(|guard, chosen| {
            guard.decide(
                blocking,
                chosen,
                &mut found,
                |found, session, chosen| {
                    *found = session.endpoint.peek(&pattern);
                    chosen.extend(found.map(|(_, message)| message.source.0));
                },
                |found, session, source| {
                    let possible = pattern
                        .source
                        .map_or(source < session.endpoint.ranks(), |named| named.0 == source);
                    *found =
                        possible.then(|| session.endpoint.peek(&pattern.bound_to(Rank(source))))?;
                    Some(found.is_some())
                },
            );
        });
        found
    }

    fn with_scratch<T>(&mut self, body: impl FnOnce(&mut Guard, &mut Vec<u32>) -> T) -> T {
        let mut scratch = std::mem::take(&mut self.life.scratch);
        let result = body(self, &mut scratch);
        self.life.scratch = scratch;
        result
    }
}
