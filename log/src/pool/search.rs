//! Finding the slots whose segments nobody needs any more.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};

use undying_protocol::stream::StreamId;

use super::{Pool, State};
use crate::volume::Segment;

impl Pool {
    /// Another receiver would first have to map the slot, so the stream's own old slots come first.
    pub(super) fn reusable(&self, state: &mut State, stream: StreamId) -> Option<usize> {
        if state.free.is_empty() {
            self.search_if_trimmed(state);
        }
        let nearest =
            state.free.range((stream.index(), 0)..).next().or(state.free.first()).copied();
        match nearest.and_then(|found| state.free.take(&found)) {
            Some((_, slot)) => Some(slot),
            None => state.cold.pop().inspect(|&slot| {
                state.regained += 1;
                self.populate(slot);
            }),
        }
    }

    pub(super) fn search_if_trimmed(&self, state: &mut State) {
        let epoch = self.host.trim_epoch().load(SeqCst);
        if state.searched != Some(epoch) {
            self.search(state);
            self.give_back_surplus(state);
            state.searched = Some(epoch);
        }
    }

    fn search(&self, state: &mut State) {
        state.heads = 0;
        state.free.clear();
        state.cold.clear();
        let set_aside = self.search_hollow(state);
        for (slot, entry) in self.volume().directory().iter().enumerate() {
            if !set_aside[slot] && self.is_reusable(entry, &mut state.heads) {
                match Segment::in_entry(entry) {
                    Some(old) => drop(state.free.insert((old.stream().index(), slot))),
                    None => state.cold.push(slot),
                }
            }
        }
    }

    /// Frees the hollow slots that nobody needs. Says of each slot if it is hollow or referred to.
    fn search_hollow(&self, state: &mut State) -> Vec<bool> {
        let volume = self.volume();
        let mut set_aside = vec![false; volume.directory().len()];
        state.hollow.clear();
        if volume.hollow_slots().load(Acquire) > 0 {
            let mut count = 0;
            for (slot, entry) in volume.directory().iter().enumerate() {
                let Some(referent) = volume.referent(slot) else { continue };
                (set_aside[slot], count) = (true, count + 1);
                if self.is_reusable(entry, &mut 0) {
                    // Its readers confirm by this entry, so it changes before the referent can.
                    entry.store(0, SeqCst);
                    state.hollow.push(slot);
                } else {
                    set_aside[referent] = true;
                }
            }
            volume.hollow_slots().store(count, Release);
        }
        set_aside
    }

    pub(super) fn is_reusable(&self, entry: &AtomicU64, heads: &mut usize) -> bool {
        let (host, volume) = (&self.host, self.volume());
        Segment::in_entry(entry).is_none_or(|segment| {
            let (stream, end) = (segment.stream(), segment.end());
            let opened = volume.opened(stream).load(Acquire);
            if let StreamId::From(peer) = stream
                && (segment.number() >= opened || host.loan(self.rank, peer).is_publishing())
            {
                // The other process may be about to write to it.
                *heads += 1;
                return false;
            }
            if segment.number() >= opened {
                // Its writer died before it was announced, and it must not be found again.
                entry.store(0, Release);
                return true;
            }
            if segment.number() + 1 == opened {
                *heads += 1;
                return false;
            }
            end.0 <= host.spilled(self.rank, stream).load(SeqCst)
                || host.discard_announcing(self.rank, stream, end, volume.discarded(stream))
        })
    }
}
