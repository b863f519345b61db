//! Getting pages for slots, and giving them back.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use rustix::mm::Advice;
use undying_os::huge_page;
use undying_protocol::stream::StreamId;

use super::{Pool, State, WORKING_SLOTS};
use crate::volume::Segment;
use crate::{SEGMENT_BYTES, VolumeId};

/// How many slots may get their pages before they are needed.
const MOST_PREPARED: usize = 64;
/// A sender to many keeps several laps. It finds that out by getting pages twice, and forgets it slowly.
const REGAINED_PER_FORGOTTEN: usize = 256;
/// On a machine whose memory is fragmented, each refusal of a huge page is slow.
const MOST_REFUSALS: u32 = 8;

impl Pool {
    pub(super) fn grow(&self, state: &mut State, segment: Segment) -> usize {
        let volume = self.volume();
        let slot = volume.directory().len().min(self.host.layout.slots - 1);
        volume.slots_used().fetch_max(slot as u64 + 1, Release);
        // Most streams never fill their first segment, nor one that follows a shared payload. For the
        // others, one call beats 64 faults.
        let last_shared = state.last_shared.get(&segment.stream().index());
        state.is_growing =
            segment.number().checked_sub(1).is_some_and(|it| Some(&it) != last_shared);
        if state.is_growing && slot >= state.prepared {
            self.populate_new(state, slot);
        }
        slot
    }

    /// Gets pages for one slot that a growing volume will soon take. False if there is none.
    pub fn prepare(&self) -> bool {
        let (mut state, used) = (self.state(), self.volume().directory().len());
        let slot = state.prepared.max(used);
        let ahead = slot + 1 - used;
        let is_wanted = state.is_growing
            && ahead <= MOST_PREPARED.min(used / 4)
            && slot < self.host.layout.slots
            && self.host.resident_bytes(self.rank) + (ahead * SEGMENT_BYTES) as u64
                <= self.host.settings.log_memory;
        if is_wanted {
            self.populate_new(&mut state, slot);
            state.prepared = slot + 1;
        }
        is_wanted
    }

    /// A huge page costs less to get than its small ones, and next to nothing for each reader to map.
    /// It fills the next slots too, which a small volume may never take, nor a hollow slot need.
    fn populate_new(&self, state: &mut State, slot: usize) {
        let (volume, range) = (self.volume(), self.volume().slot_range(slot));
        let block = range.start.next_multiple_of(huge_page::BYTES);
        let is_wanted = range.contains(&block)
            && slot * SEGMENT_BYTES >= huge_page::BYTES
            && block + huge_page::BYTES <= volume.range().end
            && volume.hollow_slots().load(Relaxed) == 0
            && state.refused_huge_pages < MOST_REFUSALS;
        if is_wanted && huge_page::is_allowed() {
            let is_given = huge_page::gather(self.host.address(block) as usize);
            state.refused_huge_pages += u32::from(!is_given);
        }
        self.populate(slot);
    }

    pub(super) fn populate(&self, slot: usize) {
        let _ = self.host.advise(self.volume().slot_range(slot), Advice::LinuxPopulateWrite);
    }

    /// Otherwise one burst, or one late snapshot, would set the log's size for good.
    pub(super) fn give_back_surplus(&self, state: &mut State) {
        // Between hosts it is a line that frees messages, and all that it frees is needed until the next.
        if self.id == VolumeId::Messages && self.host.settings.several_hosts {
            return;
        }
        let lap = self.lap.load(Relaxed) as usize / SEGMENT_BYTES;
        let (volume, usual) = (self.volume(), lap + lap / 4 + WORKING_SLOTS);
        // Snapshots that are late once tend to be late again, so one more lap goes only by degrees.
        let surplus = state.free.len().saturating_sub(usual);
        let spared = (surplus * 7 / 8).min(lap).max(state.regained.min(surplus));
        if surplus > 0 {
            state.regained -= state.regained.div_ceil(REGAINED_PER_FORGOTTEN);
        }
        let kept = state.free.len() - surplus + spared;
        let mut free: Vec<_> = state.free.iter().copied().collect();
        free.sort_unstable_by_key(|&(_, slot)| slot);
        for (stream, slot) in free.split_off(kept) {
            state.free.remove(&(stream, slot));
            let entry = &volume.directory()[slot];
            if self.id != VolumeId::Inbox {
                entry.store(0, Relaxed);
                // As with reuse, a reader that sees the hole must also see that the entry has changed.
                std::sync::atomic::fence(SeqCst);
            } else if !self.claim(slot, Segment::never(StreamId::From(self.rank))) {
                continue;
            }
            let _ = self.host.advise(volume.slot_range(slot), Advice::LinuxRemove);
            entry.store(0, Release);
            state.cold.push(slot);
        }
    }
}
