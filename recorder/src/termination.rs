//! Keeps the rank alive when a scheduler sends `SIGTERM` to every process of the job, so that it can
//! be imaged. A `SIGTERM` for the rank alone reaches the program, a moment late.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

use undying_os::process::real_pid;

use crate::cpu::{self, Call, Frame};
use crate::signals::{Action, Handler, SA_RESTORER, exchange_action};
use crate::{job, seat, thread};

/// How long the agent gets to say that the whole job was signalled.
const GLANCE: Duration = Duration::from_millis(5);
const GLANCES: u32 = 200;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// The parts of the program's action that ours replaces.
static HANDLER: AtomicUsize = AtomicUsize::new(libc::SIG_DFL);
static FLAGS: AtomicU64 = AtomicU64::new(0);

pub fn is_shielded(signal: c_int) -> bool {
    signal == libc::SIGTERM && IS_ON.load(Relaxed)
}

pub fn shield() {
    IS_ON.store(true, Relaxed);
    exchange(Some(exchange(None)));
}

/// `sigaction` as the program sees it.
pub fn exchange(new: Option<Action>) -> Action {
    let (ours, handler, flags) =
        (on_sigterm as Handler as usize, HANDLER.load(Relaxed), FLAGS.load(Relaxed));
    let wrap = |action: Action| {
        HANDLER.store(action.handler, Relaxed);
        FLAGS.store(action.flags, Relaxed);
        // A signal that the program never gets must not make one of its calls fail.
        let flags = action.flags | (libc::SA_SIGINFO | libc::SA_RESTART) as u64 | SA_RESTORER;
        Action { handler: ours, flags, restorer: cpu::signal_return(), ..action }
    };
    let new = new.map(|new| if new.handler == libc::SIG_IGN { new } else { wrap(new) });
    let old = exchange_action(libc::SIGTERM, new.as_ref());
    if old.handler == ours { Action { handler, flags, ..old } } else { old }
}

fn is_job_stopping() -> bool {
    (0..GLANCES).any(|_| {
        let _ = rustix::thread::nanosleep(&GLANCE.try_into().unwrap_or_default());
        job::tether().orders().stopping.load(SeqCst)
    })
}

extern "C" fn on_sigterm(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let inside = thread::enter();
    // SAFETY: the kernel passes it, and names the sender of this signal.
    let is_from_outside = unsafe { (*info).si_pid() } != real_pid();
    if is_from_outside && seat::holds_journal() && is_job_stopping() {
        return;
    }
    let handler = HANDLER.load(Relaxed);
    if handler == libc::SIG_DFL {
        exchange_action(signal, Some(&Action::default()));
        // SAFETY: this ends the process, as the signal would have.
        unsafe { Call::new(libc::SYS_kill, [real_pid() as usize, signal as usize]) }.execute();
        return;
    }
    if FLAGS.load(Relaxed) & libc::SA_RESTART as u64 == 0 {
        // SAFETY: the kernel passes it, and nothing else uses it meanwhile.
        Frame(unsafe { &mut *context.cast() }).interrupt_restarted_call();
    }
    drop(inside);
    // SAFETY: the program gave this function as a handler; one that takes fewer arguments ignores the rest.
    unsafe { std::mem::transmute::<usize, Handler>(handler)(signal, info, context) };
}
