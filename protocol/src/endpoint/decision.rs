//! Calls whose result depends on timing. Each outcome is logged, and a replay waits for the same.

use super::{Completion, Endpoint, Medium};
use crate::determinant::MAX_CHOICES;
use crate::matching::PendingId;
use crate::{Buffer, Divergence, Pattern, Rank};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Want {
    One,
    Every,
}

/// One test, probe or wait. Its methods say `None` until it is over: make progress, and ask again.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    blocking: bool,
    /// In a replay, how many of the logged choices are ready again.
    confirmed: Option<usize>,
}

impl<M: Medium, B> AsMut<Endpoint<M, B>> for Endpoint<M, B> {
    fn as_mut(&mut self) -> &mut Self {
        self
    }
}

impl Decision {
    /// If `blocking`, the call lasts until at least one choice is ready.
    #[inline]
    pub fn new(blocking: bool) -> Decision {
        Decision { blocking, confirmed: None }
    }

    /// Whether the outcome came from the log.
    pub fn is_replayed(&self) -> bool {
        self.confirmed.is_some()
    }

    /// Lists in `chosen` one or all of the indices below `count` for which `ready` holds.
    #[inline]
    pub fn choose<M: Medium, B: Buffer, S: AsMut<Endpoint<M, B>>>(
        &mut self,
        owner: &mut S,
        count: usize,
        want: Want,
        mut ready: impl FnMut(&mut S, usize) -> bool,
        chosen: &mut Vec<u32>,
    ) -> Option<()> {
        if !self.recall(owner.as_mut(), chosen) {
            let most = if want == Want::One { 1 } else { MAX_CHOICES };
            let found = (0..count).filter(|&index| ready(owner, index));
            chosen.extend(found.take(most).map(|index| index as u32));
            return self.store(owner.as_mut(), chosen);
        }
        let is_ready = |index| ((index as usize) < count).then(|| ready(owner, index as usize));
        let fits = self.confirm(chosen, is_ready)?;
        conclude(owner.as_mut(), fits)
    }

    /// Like [`Decision::choose`] for one of too many choices to try: `find` names one that is ready.
    /// In a replay `is_ready` waits for the logged one, or says with `None` that there is no such.
    #[inline]
    pub fn pick<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        find: impl FnOnce() -> Option<u32>,
        is_ready: impl FnMut(u32) -> Option<bool>,
        chosen: &mut Vec<u32>,
    ) -> Option<()> {
        if !self.recall(endpoint, chosen) {
            chosen.extend(find());
            return self.store(endpoint, chosen);
        }
        let fits = self.confirm(chosen, is_ready)?;
        conclude(endpoint, fits)
    }

    /// The message that a receive with `pattern` would get. `chosen` is scratch space for the call.
    pub fn probe<M: Medium, B: Buffer>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        pattern: &Pattern,
        chosen: &mut Vec<u32>,
    ) -> Option<Option<(PendingId, Completion)>> {
        if self.blocking && pattern.source.is_some() {
            return endpoint.peek(pattern).map(Some);
        }
        if !self.recall(endpoint, chosen) {
            let found = endpoint.peek(pattern);
            chosen.extend(found.map(|(_, message)| message.source.0));
            return self.store(endpoint, chosen).map(|()| found);
        }
        let mut found = None;
        let fits = self.confirm(chosen, |source| {
            let possible =
                pattern.source.map_or(source < endpoint.ranks(), |named| named.0 == source);
            found = possible.then(|| endpoint.peek(&pattern.bound_to(Rank(source))))?;
            Some(found.is_some())
        })?;
        conclude(endpoint, fits).map(|()| found)
    }

    /// True if `chosen` holds a logged outcome; otherwise it is left empty. The log is asked each
    /// time, since a snapshot that is taken during a wait wakes in it with an outcome to replay.
    #[inline]
    fn recall<M: Medium, B>(
        &mut self,
        endpoint: &mut Endpoint<M, B>,
        chosen: &mut Vec<u32>,
    ) -> bool {
        if self.confirmed.is_none() {
            chosen.clear();
            if endpoint.outcomes.is_replaying() {
                endpoint.outcomes.replay(chosen);
                self.confirmed = Some(0);
            }
        }
        self.is_replayed()
    }

    #[inline]
    fn store<M: Medium, B: Buffer>(
        &self,
        endpoint: &mut Endpoint<M, B>,
        chosen: &[u32],
    ) -> Option<()> {
        if self.blocking && chosen.is_empty() {
            return None;
        }
        if endpoint.is_replaying() || endpoint.medium.process_is_replaying() {
            diverged(endpoint, "no further poll");
        }
        endpoint.outcomes.store(chosen);
        Some(())
    }

    /// Waits for each logged choice. False if this call could not have had that outcome, which
    /// `is_ready` says with `None`.
    fn confirm(
        &mut self,
        chosen: &[u32],
        mut is_ready: impl FnMut(u32) -> Option<bool>,
    ) -> Option<bool> {
        let confirmed = self.confirmed.as_mut().expect("the outcome was recalled");
        for &choice in &chosen[*confirmed..] {
            match is_ready(choice) {
                Some(true) => *confirmed += 1,
                Some(false) => return None,
                None => return Some(false),
            }
        }
        Some(!(self.blocking && chosen.is_empty()))
    }
}

fn conclude<M: Medium, B>(endpoint: &mut Endpoint<M, B>, fits: bool) -> Option<()> {
    if !fits {
        diverged(endpoint, "the outcome of a different call");
    }
    Some(())
}

#[cold]
fn diverged<M: Medium, B>(endpoint: &mut Endpoint<M, B>, logged: &str) {
    endpoint.medium.diverged(Divergence::new("a test, probe or wait", logged, "this one"));
}
