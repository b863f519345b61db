//! The one lock under which every MPI call runs.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use undying_recorder::Inside;

use super::Session;

/// A holder never sleeps, so a thread that finds it taken only has to yield.
struct Lock {
    held: AtomicBool,
    session: UnsafeCell<Option<Session>>,
}

// SAFETY: the session is reached only through a `Guard`, which holds the lock. The pointers in it
// are to buffers that MPI lets any thread complete.
unsafe impl Sync for Lock {}

static LOCK: Lock = Lock { held: AtomicBool::new(false), session: UnsafeCell::new(None) };

#[inline]
fn acquire() {
    while LOCK.held.swap(true, Acquire) {
        rustix::thread::sched_yield();
    }
}

#[inline]
fn release() {
    LOCK.held.store(false, Release);
}

/// The right to use the session. While it lives, what this thread does is not recorded.
pub struct Guard {
    inside: Option<Inside>,
}

/// Begins an MPI call.
#[inline]
pub fn enter() -> Guard {
    let inside = undying_recorder::enter();
    acquire();
    // SAFETY: the lock is held.
    let slot = unsafe { &mut *LOCK.session.get() };
    if slot.is_none() {
        *slot = Some(Session::new());
    }
    let mut guard = Guard { inside: Some(inside) };
    guard.begin_call();
    guard
}

impl Session {
    #[cold]
    fn new() -> Session {
        Session {
            endpoint: Default::default(),
            objects: Default::default(),
            life: Default::default(),
        }
    }

    #[inline]
    fn begin_call(&mut self) {
        let Some(endpoint) = &mut self.endpoint.0 else { return };
        // SAFETY: `pthread_self` has no preconditions.
        let thread = unsafe { libc::pthread_self() };
        if thread != self.life.thread {
            self.life.many_threads = true;
            endpoint.medium.in_step = false;
        }
        self.snapshot_if_wanted();
    }

    #[inline]
    fn end_call(&mut self) {
        let Some(endpoint) = &self.endpoint.0 else { return };
        let medium = &endpoint.medium;
        if self.life.many_threads {
            // This call may have finished what a sleeping thread waits for.
            medium.signals.messages.ring();
        }
        let received = self.life.received_before + endpoint.traffic().received;
        match medium.recovering {
            true => self.watch_recovery(received >= medium.board.receives.load(Relaxed)),
            false => medium.board.receives.store(received, Relaxed),
        }
    }
}

impl Guard {
    /// Runs the program's own code, which may call MPI again.
    pub fn unlocked<T>(&mut self, callback: impl FnOnce() -> T) -> T {
        self.end_call();
        release();
        self.inside = None;
        let result = callback();
        self.inside = Some(undying_recorder::enter());
        acquire();
        result
    }

    /// Lets other threads in while this one waits.
    #[inline]
    pub(super) fn standing_aside(&mut self, wait: impl FnOnce()) {
        release();
        wait();
        acquire();
    }
}

impl Deref for Guard {
    type Target = Session;

    #[inline]
    fn deref(&self) -> &Session {
        // SAFETY: the lock is held, and `enter` made the session.
        unsafe { (*LOCK.session.get()).as_ref().unwrap_unchecked() }
    }
}

impl DerefMut for Guard {
    #[inline]
    fn deref_mut(&mut self) -> &mut Session {
        // SAFETY: as above.
        unsafe { (*LOCK.session.get()).as_mut().unwrap_unchecked() }
    }
}

impl Drop for Guard {
    #[inline]
    fn drop(&mut self) {
        self.end_call();
        release();
    }
}
