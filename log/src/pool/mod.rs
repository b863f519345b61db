//! Finding room for a new segment.
//!
//! A fresh page costs ten times what it costs to fill one, so a slot that both sides still have
//! mapped always comes first. No wait here is for another rank: each is bounded.

mod pages;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::{Arc, Mutex, PoisonError};

use rustix::mm::Advice;
use undying_os::fail_point;
use undying_protocol::Rank;
use undying_protocol::stream::StreamId;

use crate::throttle::{PAUSE, Throttle};
use crate::volume::{Segment, Volume, reference_to, start_of};
use crate::{Host, Role, SEGMENT_BYTES, VolumeId, publication};

const PAUSES_FOR_SPILL: u32 = 100;
/// A volume may always have this many segments that it could spill, whatever the budget.
const WORKING_SLOTS: usize = 4;
/// For a writer that takes no snapshots itself: the longest lap of a small rank.
const ASSUMED_LAP: u64 = 192 << 20;

/// The slots of one volume. One process at a time has a pool for it, except that a rank and its
/// daemon share the inboxes: each takes a slot there by swapping its entry.
pub struct Pool {
    pub(crate) host: Arc<Host>,
    pub(crate) rank: Rank,
    id: VolumeId,
    state: Mutex<State>,
    taken: AtomicU64,
    /// Once `taken` reaches this, the rank is asked for a snapshot.
    snapshot_at: AtomicU64,
    /// How much is logged between two snapshots, and so how much free memory is worth keeping.
    lap: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Free slots, each after the index of the stream that it last held.
    free: BTreeSet<(usize, usize)>,
    /// Free slots whose pages were given back. They are taken only instead of growing.
    cold: Vec<usize>,
    /// How many slots were given back only to be needed again, lately.
    regained: usize,
    /// Free hollow slots. They stay hollow.
    hollow: Vec<usize>,
    /// The trim epoch at the last search for reusable slots.
    searched: Option<u64>,
    /// Slots that hold the last segment of a stream.
    heads: usize,
    /// The volume has grown since a slot was last reused, and so may well grow again.
    is_growing: bool,
    /// The slots before this have their pages, though the last few may not be in the directory yet.
    prepared: usize,
    refused_huge_pages: u32,
    /// Snapshots have been asked for since the volume was last short of its budget.
    has_asked: bool,
    /// By stream index, the last segment that it shared with another.
    last_shared: BTreeMap<usize, u64>,
    throttles: BTreeMap<Rank, Throttle>,
}

impl Pool {
    pub fn new(host: Arc<Host>, rank: Rank, id: VolumeId) -> Arc<Pool> {
        let (taken, snapshot_at) = (AtomicU64::new(0), AtomicU64::new(u64::MAX));
        let lap = AtomicU64::new(ASSUMED_LAP);
        Arc::new(Pool { host, rank, id, state: Mutex::default(), taken, snapshot_at, lap })
    }

    pub(crate) fn volume(&self) -> Volume<'_> {
        self.host.volume(self.rank, self.id)
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Asks for a snapshot once this much more has been logged here.
    pub fn want_snapshot_after(&self, bytes: u64) {
        self.lap.store(bytes, Relaxed);
        self.snapshot_at.store(self.taken.load(Relaxed).saturating_add(bytes), Relaxed);
    }

    /// How much this process has logged here.
    pub fn taken_bytes(&self) -> u64 {
        self.taken.load(Relaxed)
    }

    /// Empties the volume. Its writers must be made anew, and nobody may be reading it.
    pub fn erase(&self) -> std::io::Result<()> {
        self.forget();
        self.host.advise(self.volume().range(), Advice::LinuxRemove)
    }

    /// Drops what this process remembers of the volume, which a later incarnation has changed.
    pub(crate) fn forget(&self) {
        *self.state() = State::default();
    }

    /// Gives `segment` a slot that starts with an empty word, and returns the slot's address.
    pub(crate) fn open(&self, segment: Segment) -> *mut u8 {
        let (volume, is_shared) = (self.volume(), self.id == VolumeId::Inbox);
        let slot = if is_shared { self.reserve(segment) } else { self.take_slot(segment) };
        fail_point::reach("segment-taken");
        let (first, address) = (volume.first_word(slot), volume.slot_address(slot));
        match is_shared {
            true => first.store(0, Relaxed),
            false => publication::reuse(&volume.directory()[slot], first, segment.0),
        }
        fail_point::reach("segment-entered");
        volume.opened(segment.stream()).store(segment.number() + 1, Release);

        if self.taken.fetch_add(SEGMENT_BYTES as u64, Relaxed) >= self.snapshot_at.load(Relaxed) {
            self.snapshot_at.store(u64::MAX, Relaxed);
            self.host.signals(self.rank).snapshot_wanted.store(true, Relaxed);
        }
        address
    }

    /// The slot of an inbox's segment. A new one is found by no reader until it is announced.
    pub(crate) fn reserve(&self, segment: Segment) -> usize {
        segment.find(self.volume().directory(), 0).unwrap_or_else(|| {
            loop {
                let slot = self.take_slot(segment);
                if self.claim(slot, segment) {
                    fail_point::reach("segment-reserved");
                    return slot;
                }
            }
        })
    }

    /// Names a slot that was found free. False if another process has taken it since.
    fn claim(&self, slot: usize, name: Segment) -> bool {
        let entry = &self.volume().directory()[slot];
        let seen = entry.load(SeqCst);
        let is_ours = self.is_reusable(&AtomicU64::new(seen), &mut 0)
            && entry.compare_exchange(seen, name.0, SeqCst, SeqCst).is_ok();
        // A reader that sees any of the new contents must also see that the entry has changed.
        std::sync::atomic::fence(SeqCst);
        is_ours
    }

    /// The slot of a stream's last segment.
    pub(crate) fn slot_of(&self, segment: Segment) -> usize {
        let slot = segment.find(self.volume().directory(), 0);
        slot.expect("a stream's last segment stays in memory")
    }

    /// Makes `segment` the same as the finished one in `original`, which is the last of its stream.
    pub(crate) fn share(&self, original: usize, segment: Segment) {
        let volume = self.volume();
        let Some(slot) = self.take_hollow_slot(segment) else {
            let (from, into) = (volume.slot_address(original), self.open(segment));
            // SAFETY: both are whole slots, and no reader looks past the first word until it is stored.
            unsafe {
                into.add(8).copy_from_nonoverlapping(from.add(8), SEGMENT_BYTES - 8);
                let first = volume.first_word(original).load(Relaxed);
                AtomicU64::from_ptr(into.cast()).store(first, Release);
            }
            return;
        };
        self.state().last_shared.insert(segment.stream().index(), segment.number());
        let (entry, first) = (&volume.directory()[slot], volume.first_word(slot));
        publication::reuse_with(entry, first, reference_to(original).0, segment.0);
        fail_point::reach("segment-shared");
        volume.opened(segment.stream()).store(segment.number() + 1, Release);
    }

    /// `None` if hollow slots would crowd the others out of the volume.
    fn take_hollow_slot(&self, segment: Segment) -> Option<usize> {
        let (mut state, volume) = (self.state(), self.volume());
        self.let_receiver_catch_up(&mut state, segment);
        if state.hollow.is_empty() {
            self.search_if_trimmed(&mut state);
        }
        state.hollow.pop().or_else(|| {
            let slot =
                Some(volume.directory().len()).filter(|&n| n < self.host.layout.slots / 2)?;
            volume.hollow_slots().fetch_add(1, Release);
            volume.slots_used().store(slot as u64 + 1, Release);
            Some(slot)
        })
    }

    fn take_slot(&self, segment: Segment) -> usize {
        let mut state = self.state();
        self.let_receiver_catch_up(&mut state, segment);
        self.forestall_spilling(&mut state);
        let mut pauses = 0;
        loop {
            if let Some(slot) = self.reusable(&mut state, segment.stream()) {
                state.is_growing = false;
                return slot;
            }
            let used = self.volume().directory().len();
            let full = used == self.host.layout.slots;
            let over_budget = self.host.resident_bytes(self.rank) >= self.host.settings.log_memory
                && used >= state.heads + WORKING_SLOTS;
            if !(full || over_budget && segment.number() > 0) {
                return self.grow(&mut state, segment);
            }
            self.host.signals(self.rank).spill_wanted.fetch_or(self.id.bit(), SeqCst);
            // A daemon would wait for itself, and the agent loads a log before any daemon runs.
            let can_wait = matches!(self.host.role, Role::Rank(_));
            if can_wait {
                self.host.wake_daemon(self.rank);
            }
            if !full && (!can_wait || pauses >= PAUSES_FOR_SPILL) {
                return self.grow(&mut state, segment);
            }
            if pauses >= 1000 * PAUSES_FOR_SPILL {
                (self.host.on_loss)("its unread messages fill the machine's memory and --log-disk");
            }
            std::thread::sleep(PAUSE);
            pauses += 1;
        }
    }

    /// Asks for snapshots while the budget still has room for what is sent until they are taken.
    fn forestall_spilling(&self, state: &mut State) {
        let is_nearly_full = |state: &State| {
            let spare = ((state.free.len() + state.cold.len()) * SEGMENT_BYTES) as u64;
            self.host.resident_bytes(self.rank).saturating_sub(spare)
                > self.host.settings.log_memory / 4 * 3
        };
        if is_nearly_full(state) {
            self.search_if_trimmed(state);
        }
        let had_asked = state.has_asked;
        state.has_asked = is_nearly_full(state);
        if state.has_asked && !had_asked {
            self.host.ask_for_snapshots(self.rank, self.id);
        }
    }

    /// A rank cannot read while it writes, so it never waits for itself. Nor is a log that the agent
    /// is loading waited on.
    fn let_receiver_catch_up(&self, state: &mut State, segment: Segment) {
        if let (StreamId::To(peer), Role::Rank(_)) = (segment.stream(), self.host.role)
            && peer != self.rank
        {
            let consumed = || self.host.last_known_consumed(peer, self.rank).0;
            let throttle = state.throttles.entry(peer).or_default();
            throttle.wait(start_of(segment.number()).0, consumed, || std::thread::sleep(PAUSE));
        }
    }
}
