//! Traps the program's system calls, and sends each to whatever deals with it.
//!
//! With syscall user dispatch on, the kernel turns each call that a thread makes from outside our code
//! into a SIGSYS. That also catches libc's calls to itself, which no symbol interposer sees.

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use undying_os::process::real_pid;

use crate::cpu::{self, Call, Frame};
use crate::request::{Birth, Request, Spawn};
use crate::seat::{self, Mode};
use crate::signals::{self, WaitMask};
use crate::state::{self, Recorder};
use crate::{across, children, clock, files, identity, sanitizer, snapshot, thread, vfork};

/// `PR_SET_SYSCALL_USER_DISPATCH`.
pub const SET_DISPATCH: c_int = 59;
/// `SYS_USER_DISPATCH`, the `si_code` of a trapped call.
const TRAPPED: c_int = 2;

/// How a trapped call ends.
enum Step {
    Return(i64),
    /// It is made after all.
    Pass,
    StartThread,
    /// A `vfork`, which comes back to the handler.
    StartChild(Birth),
}

impl From<Option<i64>> for Step {
    fn from(result: Option<i64>) -> Step {
        result.map_or(Step::Pass, Step::Return)
    }
}

pub fn start() {
    files::read_users_word();
    signals::take_sigsys(on_sigsys);
    if arm() {
        return;
    }
    files::go_without_dispatch();
    extern "C" fn in_child() {
        if cpu::thread_state().is_outside() {
            seat::stop_recording(Mode::Inert);
        }
    }
    // SAFETY: the handler only stores to atomics and to its thread's state.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Turns dispatch on for this thread. A fork does not inherit it.
pub fn arm() -> bool {
    arm_with(cpu::thread_state().selector())
}

pub fn arm_with(selector: &'static Cell<u8>) -> bool {
    let (exempt, selector) = (cpu::exempt_range(), selector.as_ptr() as usize);
    // SAFETY: the selector lives as long as the thread, and the handler is installed.
    unsafe {
        Call::new(libc::SYS_prctl, [SET_DISPATCH as usize, 1, exempt.start, exempt.len(), selector])
    }
    .execute()
        == 0
}

fn disarm() {
    // SAFETY: this only turns dispatch off.
    unsafe { Call::new(libc::SYS_prctl, [SET_DISPATCH as usize]) }.execute();
}

/// `None` if the signal is no trap, but came from `kill` or seccomp.
///
/// # Safety
/// Both are what the kernel passed to a handler, and nothing else uses them while the frame is.
pub unsafe fn trapped<'a>(info: *mut libc::siginfo_t, context: *mut c_void) -> Option<Frame<'a>> {
    // SAFETY: the caller vouches for both.
    unsafe { ((*info).si_code == TRAPPED).then(|| Frame(&mut *context.cast())) }
}

pub fn keeping_errno(work: impl FnOnce()) {
    // SAFETY: this is the thread's own `errno`.
    let (errno, saved) = unsafe { (libc::__errno_location(), *libc::__errno_location()) };
    work();
    // SAFETY: as above.
    unsafe { *errno = saved };
}

extern "C" fn on_sigsys(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes both, and nothing else uses them until the handler returns.
    let Some(mut frame) = (unsafe { trapped(info, context) }) else {
        return signals::deliver_to_program(info, context);
    };
    keeping_errno(|| match frame.spawned() {
        Some(child) => {
            let _inside = thread::enter();
            frame.finish(state::with(|recorder| recorder.after_spawn(child)).unwrap_or(child));
        }
        None => handle(&mut frame),
    });
}

fn handle(frame: &mut Frame) {
    let inside = thread::enter();
    let trapped = frame.call();
    let (mut call, request) = (trapped, trapped.decode());
    if cpu::thread_state().is_journalled.get() && seat::is_anothers() {
        seat::stop_recording(Mode::Bystander);
    }
    let mut wait_mask = WaitMask::default();
    wait_mask.substitute(&mut call);
    let is_recording = seat::mode() == Mode::Recording;
    let mut deadline = clock::Deadline::default();
    if is_recording {
        deadline.substitute(&mut call);
    }
    let _real_path = is_recording.then(|| identity::translate(&mut call, request.path()));

    let step = match request {
        _ if seat::mode() == Mode::Inert => stand_down(),
        Request::Dispatch => stand_down(),
        Request::SignalAction if signals::announces_small_stacks(&call) => stand_down(),
        Request::SignalAction => Step::Return(signals::set_action(&call)),
        Request::SignalMask => Step::Return(signals::set_mask(&call, frame)),
        Request::Plain => Step::Pass,
        Request::ProcessId
            if signals::is_in_libcs_handler(frame) || sanitizer::is_caller(frame) =>
        {
            Step::Pass
        }
        Request::Spawn(how) => spawn(&call, how),
        _ if let Some(result) = files::spare_from_rerun(&call, request) => Step::Return(result),
        _ if is_recording => {
            files::watch_candidate(request);
            route(&mut call, request)
        }
        Request::Wait(wait) => {
            drop(inside);
            return frame.finish(children::wait_unjournalled(&call, wait));
        }
        Request::Thread => Step::StartThread,
        Request::Refused(errno) => Step::Return(-i64::from(errno)),
        _ => {
            files::watch_bystander(request);
            Step::Pass
        }
    };

    if let Step::Return(0) = step {
        files::note_first_run(&call, request);
    }

    // The program's signal handlers may run during the call, and they are not our code.
    drop(inside);
    match (step, request) {
        (Step::Return(result), _) => frame.finish(result),
        (Step::Pass, Request::Signal { signal, .. }) if is_recording && is_to_self(&call) => {
            frame.finish(children::signal_self(&call, signal));
        }
        (Step::Pass, _) if call != trapped => frame.finish(call.execute()),
        (Step::Pass, _) => frame.pass(),
        (Step::StartThread, _) => frame.pass_and_arm_thread(),
        (Step::StartChild(birth), _) => vfork::start_child(frame, birth),
    }
}

fn is_to_self(call: &Call) -> bool {
    let _inside = thread::enter();
    [0, real_pid(), rustix::thread::gettid().as_raw_nonzero().get()]
        .contains(&(call.arguments[0] as i32).saturating_abs())
}

/// Leaves a program that cannot live with dispatch to itself.
fn stand_down() -> Step {
    match seat::mode() {
        Mode::Recording if seat::is_claimed() => {
            files::lose_sight("a runtime that takes over system calls");
        }
        Mode::Recording | Mode::Bystander => {
            let program = std::fs::read_link("/proc/self/exe").unwrap_or_default();
            files::note_unseen_process(program.display(), "takes over its system calls");
        }
        Mode::Unstarted | Mode::Inert => {}
    }
    state::with(Recorder::make_way);
    seat::stop_recording(Mode::Inert);
    disarm();
    Step::Pass
}

fn route(call: &mut Call, request: Request) -> Step {
    match request {
        Request::ProcessId => return Step::Return(identity::process().into()),
        Request::ParentId => return Step::Return(identity::parent().into()),
        Request::ThreadId => return Step::Return(identity::thread().into()),
        Request::Clock(read) => return Step::Return(clock::answer(read)),
        Request::Refused(errno) => return Step::Return(-i64::from(errno)),
        Request::Thread => return Step::StartThread,
        Request::Unobservable(what) => {
            let result = call.execute();
            if result >= 0 {
                files::lose_sight(what);
            }
            return Step::Return(result);
        }
        Request::Unforkable(reason) => snapshot::rule_out(reason),
        Request::SharedMemory => children::note_shared_memory(),
        _ => {}
    }
    let journalled = state::with(|recorder| journal(recorder, call, request)).flatten();
    match (journalled, request) {
        (None, Request::Wait(wait)) => Step::Return(children::wait_unjournalled(call, wait)),
        (None, _) => files::watch(call, request).into(),
        (Some(step), _) => step,
    }
}

/// `None` if the call is not one for the journal.
fn journal(recorder: &mut Recorder, call: &mut Call, request: Request) -> Option<Step> {
    Some(Step::Return(match request {
        Request::Query(query) => recorder.query(call, query)?,
        Request::Poll(watched, query) if watched.includes(|fd| recorder.files.is_stream(fd)) => {
            recorder.query(call, query)?
        }
        Request::Open(open) => recorder.open(call, open),
        Request::Read(transfer) => recorder.read(call, transfer)?,
        Request::Write(transfer) => recorder.write(call, transfer)?,
        Request::Copy(copy) => recorder.copy(call, copy)?,
        Request::Change(change) => recorder.change(call, change)?,
        Request::Resize { fd, from } => recorder.resize(call, fd, from)?,
        Request::ChangeDirectory(target) => recorder.change_directory(call, target),
        Request::Map { fd, shared } => return recorder.map(call, fd, shared).map(Step::from),
        Request::Lock(lock) => recorder.lock(call, lock)?,
        Request::Duplicate(fd) => recorder.files.duplicate(call, fd),
        Request::SetFlags { fd, flags } => recorder.files.set_flags(call, fd, flags),
        Request::Pipe { ends, duplex } => recorder.files.make_pipe(call, ends, duplex),
        Request::Wait(wait) => recorder.wait(call, wait),
        Request::Signal { pid, signal } if !is_to_self(call) && pid > 0 => {
            recorder.signal(call, pid, signal)
        }
        Request::Close { first, last } => {
            if across::has_several_hosts() {
                recorder.files.flush_before_closing(first, last);
            }
            recorder.files.forget(first, last);
            return None;
        }
        Request::Exec(_) => {
            seat::note_exec();
            recorder.make_way();
            return None;
        }
        _ => return None,
    }))
}

fn spawn(call: &Call, how: Spawn) -> Step {
    let is_journalled = match state::with(|recorder| recorder.before_spawn(how)) {
        Some(Some(logged)) => return Step::Return(logged),
        Some(None) => true,
        None => false,
    };
    if seat::mode() == Mode::Recording {
        children::note_spawn(is_journalled);
    }
    if how.birth != Birth::Fork {
        return Step::StartChild(how.birth);
    }
    let child = undying_os::arena::while_still(|| call.execute());
    if child != 0 {
        return Step::Return(state::with(|recorder| recorder.after_spawn(child)).unwrap_or(child));
    }
    seat::stop_recording(if arm() { Mode::Bystander } else { Mode::Inert });
    Step::Return(0)
}
