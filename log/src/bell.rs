//! Sleeping until another process has published something.
//!
//! The sleeper arms the bell, looks once more for work, and sleeps. The publisher publishes and
//! then looks at the bell. A fence on each side makes at least one of them see the other.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use crate::sync::{self, AtomicU32, fence};

/// Odd while someone may sleep on it. It only grows, so that no sleeper misses a ring.
#[derive(Default)]
#[repr(transparent)]
pub struct Bell(AtomicU32);

/// Proof that a bell was armed before the last look for work.
pub struct Armed(u32);

impl Bell {
    pub fn arm(&self) -> Armed {
        let armed = self.0.fetch_or(1, SeqCst) | 1;
        fence(SeqCst);
        Armed(armed)
    }

    /// Returns when the bell has rung since it was armed, on a signal, or after `limit`.
    pub fn sleep(&self, armed: Armed, limit: Option<Duration>) {
        sync::wait(&self.0, armed.0, limit);
    }

    /// Disarms the bell. True if it was armed, and so the caller must wake its sleeper.
    #[inline]
    pub fn disarm(&self) -> bool {
        fence(SeqCst);
        let seen = self.0.load(Relaxed);
        seen & 1 == 1
            && self.0.compare_exchange(seen, seen.wrapping_add(1), SeqCst, Relaxed).is_ok()
    }

    #[inline]
    pub fn ring(&self) {
        if self.disarm() {
            self.wake();
        }
    }

    /// Rings even if it looks disarmed: a process may have died between disarming and waking.
    pub fn ring_regardless(&self) {
        self.disarm();
        self.wake();
    }

    fn wake(&self) {
        sync::wake_all(&self.0);
    }
}
