//! Watching the child of a `vfork`, as `posix_spawn` makes, until it executes a program.
//!
//! Dispatch is not inherited, so the child turns it on for itself. It runs in its parent's memory,
//! with the state of the thread that waits for it. So it has a selector and a handler of its own, which
//! leave the journal and what is remembered of signals alone.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use crate::cpu::{self, Call, Frame};
use crate::request::{Birth, Request};
use crate::signals::{self, Action};
use crate::thread::ThreadState;
use crate::{dispatch, files};

/// How much of the parent's idle stack the kernel is told of. The handler needs less.
const HANDLER_STACK_BYTES: usize = 64 << 10;
const UNUSUAL: &str = "was started in a way that cannot be followed";

/// The part of a thread's state that is for the child of its `vfork`.
#[repr(C)]
pub struct Borrower {
    selector: Cell<u8>,
    is_watched: Cell<bool>,
    /// Where the handler's stack begins, or 0 if the child's own will do.
    stack_top: Cell<usize>,
}

/// Lets the trapped call run. The thread must be outside.
pub fn start_child(frame: &mut Frame, birth: Birth) {
    let thread = cpu::thread_state();
    // The child shares this state until it execs, and its reads of the clock are not the rank's.
    thread.select(ThreadState::INSIDE);
    thread.child.is_watched.set(birth != Birth::Other);
    // The stack that `posix_spawn` gives its child is small, and has no guard.
    thread.child.stack_top.set(if birth == Birth::OnOwnStack { frame.end_of_stack() } else { 0 });
    if birth == Birth::Other {
        files::note_unseen_process("a child process", UNUSUAL);
    }
    frame.pass_spawn();
}

/// The child runs this first.
pub extern "C" fn begin_child() {
    let child = &cpu::thread_state().child;
    if !child.is_watched.get() {
        return;
    }
    let top = child.stack_top.get();
    let stack = libc::stack_t {
        ss_sp: top.saturating_sub(HANDLER_STACK_BYTES) as *mut c_void,
        ss_flags: if top == 0 { libc::SS_DISABLE } else { 0 },
        ss_size: HANDLER_STACK_BYTES,
    };
    // SAFETY: the parent stands still until this process has executed a program or ended.
    unsafe { Call::new(libc::SYS_sigaltstack, [&raw const stack as usize]) }.execute();
    signals::exchange_action(libc::SIGSYS, Some(&Action::for_traps(on_sigsys, libc::SA_ONSTACK)));
    child.selector.set(ThreadState::OUTSIDE);
    dispatch::arm_with(&child.selector);
}

extern "C" fn on_sigsys(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and nothing else uses them until the handler returns.
    let Some(mut frame) = (unsafe { dispatch::trapped(info, context) }) else { return };
    let selector = &cpu::thread_state().child.selector;
    // Only the kernel reads the selector, so the compiler must not leave a store out.
    // SAFETY: it is this thread's own.
    let select = |side| unsafe { selector.as_ptr().write_volatile(side) };
    select(ThreadState::INSIDE);
    dispatch::keeping_errno(|| handle(&mut frame));
    select(ThreadState::OUTSIDE);
}

fn handle(frame: &mut Frame) {
    let call = frame.call();
    match call.decode() {
        Request::SignalMask => {
            let result = signals::set_mask(&call, frame);
            return frame.finish(result);
        }
        Request::SignalAction if call.arguments[0] as c_int == libc::SIGSYS => {
            // The exec resets it anyway.
            return frame.finish(Action::default().answer(&call));
        }
        Request::Spawn(_) => files::note_unseen_process("a child process", UNUSUAL),
        request => files::watch_bystander(request),
    }
    frame.pass();
}
