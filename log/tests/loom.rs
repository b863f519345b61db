//! Every interleaving, and every reordering that loom knows, of the real publish and wake code.

#[expect(dead_code, reason = "a hasty ring relies on time, which loom does not model")]
#[path = "../src/bell.rs"]
mod bell;
#[path = "../src/publication.rs"]
mod publication;

/// A futex: looking at the word and falling asleep are one step.
mod sync {
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
    use loom::sync::{Condvar, Mutex};

    loom::lazy_static! {
        static ref SLEEPERS: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    pub fn wait(word: &AtomicU32, expected: u32, _limit: Option<Duration>) {
        let lock = SLEEPERS.0.lock().unwrap();
        if word.load(Relaxed) == expected {
            drop(SLEEPERS.1.wait(lock));
        }
    }

    pub fn wake_all(_word: &AtomicU32) {
        let _lock = SLEEPERS.0.lock().unwrap();
        SLEEPERS.1.notify_all();
    }
}

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use loom::thread::{JoinHandle, spawn};

use crate::bell::Bell;
use crate::publication::{confirm, observe, publish, reuse};
use crate::sync::AtomicU64;

const OLD: u64 = 1;
const NEW: u64 = 2;

/// A slot with room for one record of one word. Each word holds its segment's name.
#[derive(Default)]
struct Slot {
    entry: AtomicU64,
    header: AtomicU64,
    body: AtomicU64,
    next: AtomicU64,
}

impl Slot {
    fn full() -> Slot {
        let [entry, header, body, next] = [OLD; 4].map(AtomicU64::new);
        Slot { entry, header, body, next }
    }

    fn append(&self) {
        publish(&self.header, &self.next, NEW, || self.body.store(NEW, Relaxed));
    }

    /// Waits as a rank does: arm, look once more, sleep.
    fn receive(&self, bell: &Bell) {
        while observe(&self.header) == 0 {
            let armed = bell.arm();
            if observe(&self.header) == 0 {
                bell.sleep(armed, None);
            }
        }
        assert_eq!(self.body.load(Relaxed), NEW);
    }
}

fn beside<T: 'static>(shared: &Arc<T>, work: impl FnOnce(&T) + 'static) -> JoinHandle<()> {
    let shared = shared.clone();
    spawn(move || work(&shared))
}

/// With three threads, the interleavings that need more preemptions take minutes.
fn with_three_threads(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(2);
    builder.check(model);
}

#[test]
fn a_sleeper_never_misses_a_record() {
    loom::model(|| {
        let shared = Arc::<(Slot, Bell)>::default();
        let sender = beside(&shared, |(slot, bell)| {
            slot.append();
            bell.ring();
        });
        shared.0.receive(&shared.1);
        sender.join().unwrap();
    });
}

#[test]
fn two_senders_may_ring_at_once() {
    with_three_threads(|| {
        let shared = Arc::<([Slot; 2], Bell)>::default();
        let senders = [0, 1].map(|index| {
            beside(&shared, move |(slots, bell)| {
                slots[index].append();
                bell.ring();
            })
        });
        shared.0.iter().for_each(|slot| slot.receive(&shared.1));
        senders.into_iter().for_each(|sender| sender.join().unwrap());
    });
}

#[test]
fn the_agent_wakes_a_sleeper_whose_sender_died_before_it_could() {
    for dies_after_disarming in [false, true] {
        loom::model(move || {
            let shared = Arc::<(Slot, Bell)>::default();
            let sender_then_agent = beside(&shared, move |(slot, bell)| {
                slot.append();
                if dies_after_disarming {
                    bell.disarm();
                }
                bell.ring_regardless();
            });
            shared.0.receive(&shared.1);
            sender_then_agent.join().unwrap();
        });
    }
}

#[test]
fn a_reader_that_is_overtaken_confirms_nothing_of_the_new_segment() {
    loom::model(|| {
        let slot = Arc::new(Slot::full());
        let writer = beside(&slot, |slot| {
            reuse(&slot.entry, &slot.header, NEW);
            slot.append();
        });
        let body = slot.body.load(Relaxed);
        assert!(body == OLD || !confirm(&slot.entry, OLD));
        let header = observe(&slot.header);
        assert!(header == OLD || !confirm(&slot.entry, OLD));
        writer.join().unwrap();
    });
}

#[test]
fn old_payload_in_a_reused_slot_is_never_taken_for_a_record() {
    loom::model(|| {
        let slot = Arc::new(Slot::full());
        let writer = beside(&slot, |slot| {
            reuse(&slot.entry, &slot.header, NEW);
            slot.append();
        });
        if slot.entry.load(Acquire) == NEW && observe(&slot.header) != 0 {
            let words = [&slot.header, &slot.body, &slot.next].map(|word| word.load(Relaxed));
            assert_eq!(words, [NEW, NEW, 0]);
        }
        writer.join().unwrap();
    });
}
