//! The one lock under which every MPI call runs.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, compiler_fence};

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

/// libc's word for whether the process has never had a second thread, if it has one.
static SINGLE_THREADED: AtomicPtr<AtomicBool> = AtomicPtr::new(std::ptr::null_mut());

#[inline]
fn is_only_thread() -> bool {
    // SAFETY: the pointer is null, or to a byte of libc's that is 0 or 1.
    unsafe { SINGLE_THREADED.load(Relaxed).as_ref() }.is_some_and(|flag| flag.load(Relaxed))
}

/// Unlike the kernel's id of a thread, it is the same in a snapshot that has woken.
#[inline(always)]
pub fn this_thread() -> libc::pthread_t {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() }
}

#[inline(always)]
fn acquire() {
    // A swap would wait until the last message's stores had reached its reader.
    if is_only_thread() && !LOCK.held.load(Relaxed) {
        LOCK.held.store(true, Relaxed);
        return compiler_fence(SeqCst);
    }
    acquire_among_threads();
}

#[inline(never)]
fn acquire_among_threads() {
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
#[inline(always)]
pub fn enter() -> Guard {
    let inside = undying_recorder::enter();
    acquire();
    // SAFETY: the lock is held.
    let slot = unsafe { &mut *LOCK.session.get() };
    if slot.is_none() {
        Session::make(slot);
    }
    let mut guard = Guard { inside: Some(inside) };
    guard.begin_call();
    guard
}

impl Session {
    #[cold]
    #[inline(never)]
    fn make(slot: &mut Option<Session>) {
        // SAFETY: the name is a C string.
        let flag = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__libc_single_threaded".as_ptr()) };
        SINGLE_THREADED.store(flag.cast(), Relaxed);
        let (endpoint, objects, life) = Default::default();
        *slot = Some(Session { endpoint, objects, life });
    }

    #[inline(always)]
    fn begin_call(&mut self) {
        let Some(endpoint) = &mut self.endpoint.0 else { return };
        if !is_only_thread() && this_thread() != self.life.thread {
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
