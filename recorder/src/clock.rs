//! Clocks and CPU times. None runs backwards after a recovery, although a new process's start at zero.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use libc::clockid_t;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::cpu::{self, Call};
use crate::journal::CLOCKS;
use crate::memory::Span;
use crate::request::{ClockRead, ClockUnit};
use crate::seat::{self, Mode};
use crate::state::{self, Recorder};
use crate::{across, identity, thread};

pub const NANOSECONDS: i64 = 1_000_000_000;
/// What `times` counts in.
const TICK_NANOSECONDS: i64 = NANOSECONDS / 100;
const MICROSECONDS: i64 = 1_000_000;
/// Stands for every clock that has no fixed number, such as another thread's.
const OTHER: usize = CLOCKS - 1;

/// What is added to each real clock.
static OFFSETS: [AtomicI64; CLOCKS] = [const { AtomicI64::new(0) }; CLOCKS];

/// How far the journalled thread's last reading of each clock was behind the real one.
static LAGS: [AtomicI64; CLOCKS] = [const { AtomicI64::new(0) }; CLOCKS];

/// Nanoseconds, or a negative `errno`.
#[inline]
fn real(clock: clockid_t) -> i64 {
    let mut now = match clock {
        libc::CLOCK_REALTIME => clock_gettime(ClockId::Realtime),
        libc::CLOCK_MONOTONIC => clock_gettime(ClockId::Monotonic),
        libc::CLOCK_MONOTONIC_RAW => clock_gettime(ClockId::MonotonicRaw),
        libc::CLOCK_REALTIME_COARSE => clock_gettime(ClockId::RealtimeCoarse),
        libc::CLOCK_MONOTONIC_COARSE => clock_gettime(ClockId::MonotonicCoarse),
        libc::CLOCK_BOOTTIME => clock_gettime(ClockId::Boottime),
        _ => rustix::time::Timespec { tv_sec: -1, tv_nsec: 0 },
    };
    if now.tv_sec < 0 {
        // SAFETY: `now` has the kernel's layout and outlives the call.
        let result =
            unsafe { Call::new(libc::SYS_clock_gettime, [clock as usize, &raw mut now as usize]) }
                .execute();
        if result < 0 {
            return result;
        }
    }
    now.tv_sec * NANOSECONDS + now.tv_nsec
}

/// Makes the clocks that count from a host's start go on as on the rank's first host. `first` is
/// given the calendar time at which each read 0 here, and returns the same for that host.
pub fn keep_epochs(first: impl FnOnce([u64; 3]) -> [u64; 3]) {
    const STEADY: [&[clockid_t]; 3] = [
        &[libc::CLOCK_MONOTONIC, libc::CLOCK_MONOTONIC_COARSE],
        &[libc::CLOCK_MONOTONIC_RAW],
        &[libc::CLOCK_BOOTTIME, libc::CLOCK_BOOTTIME_ALARM],
    ];
    let steady = |clock| real(clock) + OFFSETS[clock as usize].load(Relaxed);
    let here = STEADY.map(|clocks| (real(libc::CLOCK_REALTIME) - steady(clocks[0])) as u64);
    let first = first(here);
    if across::has_moved() {
        for ((clocks, here), first) in STEADY.into_iter().zip(here).zip(first) {
            let offset = here.wrapping_sub(first) as i64;
            for &clock in clocks {
                OFFSETS[clock as usize].fetch_add(offset, Relaxed);
            }
        }
    }
}

/// The fixed number of a CPU clock that is named by our own process or thread id.
fn by_fixed_number(clock: clockid_t) -> clockid_t {
    const PER_THREAD: clockid_t = 4;
    let is_ours = |id| identity::to_real(!(clock >> 3)) == identity::to_real(id);
    match clock & PER_THREAD {
        0 if is_ours(identity::process()) => libc::CLOCK_PROCESS_CPUTIME_ID,
        PER_THREAD if is_ours(identity::thread()) => libc::CLOCK_THREAD_CPUTIME_ID,
        _ => clock,
    }
}

fn is_calendar(clock: clockid_t) -> bool {
    matches!(
        clock,
        libc::CLOCK_REALTIME
            | libc::CLOCK_REALTIME_COARSE
            | libc::CLOCK_REALTIME_ALARM
            | libc::CLOCK_TAI
    )
}

impl Recorder {
    #[inline]
    fn read_clock(&mut self, clock: clockid_t, slot: usize, real: i64) -> i64 {
        if let Some(logged) = self.journal.replay_clock(slot, real) {
            return logged;
        }
        let last = self.journal.last_reading(slot);
        let mut now = real + OFFSETS[slot].load(Relaxed);
        if now < last && slot != OTHER {
            // The calendar is not shifted for good: it waits, and later follows the administrator again.
            if !is_calendar(clock) {
                OFFSETS[slot].fetch_add(last - now, Relaxed);
                now = last;
            } else if self.may_be_ahead {
                now = last;
            }
        } else if clock == libc::CLOCK_REALTIME {
            self.may_be_ahead = false;
        }
        self.journal.record_clock(slot, now);
        now
    }
}

/// The program's read of a clock: nanoseconds, or a negative `errno`. The thread must be inside.
#[inline]
pub fn read_for_program(clock: clockid_t) -> i64 {
    if seat::mode() != Mode::Recording {
        return real(clock);
    }
    let clock = if clock < 0 { by_fixed_number(clock) } else { clock };
    let (slot, real) = ((clock as usize).min(OTHER), real(clock));
    if real < 0 {
        return real;
    }
    let offset =
        || if clock == libc::CLOCK_THREAD_CPUTIME_ID { 0 } else { OFFSETS[slot].load(Relaxed) };
    state::with(|recorder| recorder.read_clock(clock, slot, real))
        .inspect(|now| LAGS[slot].store(real - now, Relaxed))
        .unwrap_or_else(|| real + offset())
}

/// For the interposers of libc's clock functions, which never reach the kernel.
#[inline]
pub fn read(clock: clockid_t) -> Result<i64, i32> {
    let is_programs = cpu::thread_state().is_outside();
    seat::start_if_outside();
    let _inside = thread::enter();
    let now = if is_programs { read_for_program(clock) } else { real(clock) };
    if now < 0 { Err(-now as i32) } else { Ok(now) }
}

/// A read of the clock that reached the kernel.
pub fn answer(ClockRead { clock, unit, into }: ClockRead) -> i64 {
    let now = read_for_program(clock);
    if now < 0 {
        return now;
    }
    into.set_long(0, now / NANOSECONDS);
    match unit {
        ClockUnit::Nanoseconds => into.set_long(1, now % NANOSECONDS),
        ClockUnit::Microseconds => into.set_long(1, now % NANOSECONDS / 1000),
        ClockUnit::Seconds => return now / NANOSECONDS,
    }
    0
}

/// The clocks that count from a host's start.
const UPTIMES: [clockid_t; 4] = [
    libc::CLOCK_MONOTONIC,
    libc::CLOCK_MONOTONIC_RAW,
    libc::CLOCK_MONOTONIC_COARSE,
    libc::CLOCK_BOOTTIME,
];

/// When this host started by the calendar, according to each of those.
pub struct Moment([i64; UPTIMES.len()]);

impl Moment {
    pub fn now() -> Moment {
        Moment(UPTIMES.map(|clock| real(libc::CLOCK_REALTIME) - real(clock)))
    }

    /// Makes the program's clocks on this host show how much time has really passed.
    pub fn carry_clocks_on(&self) {
        for ((clock, then), now) in UPTIMES.into_iter().zip(self.0).zip(Moment::now().0) {
            OFFSETS[clock as usize].fetch_add(now - then, Relaxed);
            LAGS[clock as usize].fetch_sub(now - then, Relaxed);
        }
    }
}

/// Room for the moment that a call waits until, on the real clock. The program worked it out from a
/// reading that may be long past, or from before the machine restarted.
#[derive(Default)]
pub struct Deadline([i64; 2]);

impl Deadline {
    /// If need be, points `call` at `self`, which must then stay where it is.
    pub fn substitute(&mut self, call: &mut Call) {
        let Some((index, clock)) = cpu::deadline_argument(call) else { return };
        let slot = (clock as usize).min(OTHER);
        let is_journalled = cpu::thread_state().is_journalled.get();
        let lag =
            if is_journalled { LAGS[slot].load(Relaxed) } else { -OFFSETS[slot].load(Relaxed) };
        // SAFETY: the program lends this memory to the kernel for the length of the call.
        let given = unsafe { Span::new(call.arguments[index], size_of::<libc::timespec>()) };
        if lag != 0
            && slot != OTHER
            && !given.is_empty()
            && (0..NANOSECONDS).contains(&given.long(1))
        {
            let moment = given
                .long(0)
                .saturating_mul(NANOSECONDS)
                .saturating_add(given.long(1))
                .saturating_add(lag)
                .max(0);
            self.0 = [moment / NANOSECONDS, moment % NANOSECONDS];
            call.arguments[index] = self.0.as_ptr() as usize;
        }
    }
}

/// A count that goes on from where the last incarnation's stopped.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Steady {
    last: i64,
    #[serde(skip)]
    offset: i64,
}

impl Steady {
    fn follow(&mut self, value: i64, is_logged: bool) -> i64 {
        if !is_logged {
            self.offset = self.offset.max(self.last - value);
        }
        self.last = if is_logged { value } else { value + self.offset };
        self.last
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Usage {
    /// User and system time of the children, the process and the thread.
    times: [[Steady; 2]; 3],
    /// The four fields of `struct tms`, then the elapsed ticks.
    ticks: [Steady; 5],
}

impl Usage {
    pub fn follow_rusage(&mut self, who: i32, usage: Span, is_logged: bool) {
        let Some(times) = self.times.get_mut((who - libc::RUSAGE_CHILDREN) as usize) else {
            return;
        };
        for (steady, field) in times.iter_mut().zip([0, 2]) {
            let time =
                steady.follow(usage.long(field) * MICROSECONDS + usage.long(field + 1), is_logged);
            usage.set_long(field, time / MICROSECONDS);
            usage.set_long(field + 1, time % MICROSECONDS);
        }
    }

    pub fn follow_times(&mut self, times: Span, elapsed: i64, is_logged: bool) -> i64 {
        for field in (0..4).filter(|_| !times.is_empty()) {
            times.set_long(field, self.ticks[field].follow(times.long(field), is_logged));
        }
        let offset = OFFSETS[libc::CLOCK_MONOTONIC as usize].load(Relaxed) / TICK_NANOSECONDS;
        self.ticks[4].follow(if is_logged { elapsed } else { elapsed + offset }, is_logged)
    }
}
