//! Sleeping until another process has published something.
//!
//! The sleeper arms the bell, looks once more for work, and sleeps. The publisher publishes and
//! then looks at the bell. A fence on each side makes at least one of them see the other.
//!
//! That fence makes the publisher wait for the reader's cache. Where sleep is rare it leaves the fence
//! out, and the sleeper looks once more after a grace, by when anything published has arrived.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;
use std::time::Duration;

use crate::sync::{self, AtomicU32, fence};

/// Odd while someone may sleep on it. It only grows, so that no sleeper misses a ring.
#[derive(Default)]
#[repr(transparent)]
pub struct Bell(AtomicU32);

/// Proof that a bell was armed before the last look for work.
pub struct Armed(u32);

/// Keeps the first sleep after each arming short, for a bell that is rung hastily.
#[derive(Default)]
pub struct Grace {
    /// The last arming, and when its grace ends.
    arming: Option<(u32, Duration)>,
    /// The grace had ended before the latest look for work began.
    is_over: bool,
}

impl Grace {
    const LENGTH: Duration = Duration::from_millis(10);

    /// The limit on the next sleep, which a look for work has just preceded.
    pub fn limit(&mut self, armed: &Armed, now: Duration) -> Option<Duration> {
        let Some((_, ends)) = self.arming.filter(|(value, _)| *value == armed.0) else {
            *self = Grace { arming: Some((armed.0, now + Grace::LENGTH)), is_over: false };
            return Some(Grace::LENGTH);
        };
        let was_over = std::mem::replace(&mut self.is_over, now >= ends);
        (!was_over).then(|| ends.saturating_sub(now))
    }
}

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

    /// May miss a sleeper that has only just armed the bell. See [`Grace`].
    #[inline]
    pub fn ring_hastily(&self) {
        compiler_fence(SeqCst);
        if self.0.load(Relaxed) & 1 == 1 {
            self.ring();
        }
    }

    /// Rings even if it looks disarmed: a process may have died between disarming and waking.
    pub fn ring_regardless(&self) {
        self.disarm();
        self.wake();
    }

    #[inline(never)]
    fn wake(&self) {
        sync::wake_all(&self.0);
    }
}
