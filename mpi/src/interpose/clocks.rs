//! The clock functions that libc answers from the vDSO, without a system call.

use std::ffi::c_int;

use libc::{clockid_t, time_t, timespec, timeval};
use undying_recorder::interposing::read_clock;

const NANOSECONDS: i64 = 1_000_000_000;

#[unsafe(no_mangle)]
pub extern "C" fn clock_gettime(clock: clockid_t, into: Option<&mut timespec>) -> c_int {
    let stored = into.ok_or(libc::EFAULT).and_then(|into| {
        let now = read_clock(clock)?;
        *into = timespec { tv_sec: now / NANOSECONDS, tv_nsec: now % NANOSECONDS };
        Ok(0)
    });
    stored.unwrap_or_else(|errno| {
        // SAFETY: this is the thread's own `errno`.
        unsafe { *libc::__errno_location() = errno };
        -1
    })
}

/// The time zone is obsolete, and libc too reports it as zeros.
#[unsafe(no_mangle)]
pub extern "C" fn gettimeofday(into: Option<&mut timeval>, zone: Option<&mut [c_int; 2]>) -> c_int {
    if let Some(into) = into {
        let now = read_clock(libc::CLOCK_REALTIME).unwrap_or(0);
        *into = timeval { tv_sec: now / NANOSECONDS, tv_usec: now % NANOSECONDS / 1000 };
    }
    if let Some(zone) = zone {
        *zone = [0; 2];
    }
    0
}

#[unsafe(no_mangle)]
pub extern "C" fn time(into: Option<&mut time_t>) -> time_t {
    let now = read_clock(libc::CLOCK_REALTIME_COARSE).unwrap_or(0) / NANOSECONDS;
    if let Some(into) = into {
        *into = now;
    }
    now
}
