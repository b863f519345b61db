//! What a fork of the rank does not keep by itself.

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::sync::{Mutex, OnceLock};

use undying_protocol::Position;

use crate::cpu::Call;
use crate::{across, background, dispatch, files, lock, seat, state, thread};

const TIMERS: [i32; 3] = [libc::ITIMER_REAL, libc::ITIMER_VIRTUAL, libc::ITIMER_PROF];

static RULED_OUT: OnceLock<&CStr> = OnceLock::new();
/// The fork carries this with it.
static SAVED: Mutex<Saved> = Mutex::new(Saved { offsets: Vec::new(), timers: [[0; 4]; 3] });

struct Saved {
    /// A fork shares its offsets with its parent, which goes on moving them.
    offsets: Vec<(RawFd, u64)>,
    /// Each an `itimerval`.
    timers: [[i64; 4]; 3],
}

pub fn rule_out(reason: &'static CStr) {
    RULED_OUT.get_or_init(|| reason);
}

/// Returns where in the journal a fork made now would replay from, or why it would be unfaithful.
pub fn prepare() -> Result<Position, &'static CStr> {
    let _inside = thread::enter();
    let prepared = state::with(|recorder| {
        recorder.check_alone()?;
        if let Some(&reason) = RULED_OUT.get() {
            return Err(reason);
        }
        recorder.files.check_forkable()?;
        save();
        recorder.journal.forget_jump();
        Ok(recorder.journal.position())
    });
    prepared.unwrap_or(Err(state::NOT_JOURNALLED))
}

fn save() {
    let mut saved = lock(&SAVED);
    saved.offsets = files::all_offsets();
    for (timer, value) in TIMERS.into_iter().zip(&mut saved.timers) {
        // SAFETY: `value` has the size of an `itimerval`.
        unsafe { Call::new(libc::SYS_getitimer, [timer as usize, value.as_mut_ptr() as usize]) }
            .execute();
    }
}

/// Makes a fork, taken just after [`prepare`], replay from `position`.
pub fn wake(position: Position) {
    let _inside = thread::enter();
    rearm();
    across::begin_life();
    background::forget();
    let saved = lock(&SAVED);
    saved.offsets.iter().for_each(|&(fd, offset)| files::seek(fd, offset));
    for (timer, value) in TIMERS.into_iter().zip(&saved.timers) {
        // SAFETY: `value` has the size of an `itimerval`.
        unsafe { Call::new(libc::SYS_setitimer, [timer as usize, value.as_ptr() as usize]) }
            .execute();
    }
    state::with(|recorder| {
        recorder.journal.replay_from(position);
        (recorder.must_go_live, recorder.may_be_ahead) = (true, true);
    });
}

/// Lets a fork of ours go on in its parent's place.
pub fn rearm() {
    if seat::mode() == seat::Mode::Recording {
        dispatch::arm();
    }
}
