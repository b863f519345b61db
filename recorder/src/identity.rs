//! Process ids that stay the same through a recovery.
//!
//! The program goes on seeing the ids of its first life. Wherever it hands one to the kernel, the
//! real one is put in its place, so that an old id never reaches whoever has it now.

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use undying_os::process::real_pid;

use crate::cpu::{self, Call};
use crate::lock;
use crate::request::PathArgument;

/// Above any id that the kernel gives out.
pub const NOBODY: i32 = i32::MAX;

static PROCESS: AtomicI32 = AtomicI32::new(0);
/// The real id when the program was loaded. A woken snapshot's libc still has it as the main thread's.
static AT_LOAD: AtomicI32 = AtomicI32::new(0);
static PARENT: AtomicI32 = AtomicI32::new(0);
/// The children that replay started again or left out: the id that the program knows, and the real one.
static CHILDREN: Mutex<Vec<(i32, i32)>> = Mutex::new(Vec::new());

pub fn real_parent() -> i32 {
    rustix::process::Pid::as_raw(rustix::process::getppid())
}

pub fn assume(process: i32, parent: i32) {
    PROCESS.store(process, Relaxed);
    AT_LOAD.store(real_pid(), Relaxed);
    PARENT.store(parent, Relaxed);
}

pub fn process() -> i32 {
    PROCESS.load(Relaxed)
}

pub fn parent() -> i32 {
    PARENT.load(Relaxed)
}

pub fn thread() -> i32 {
    let real = rustix::thread::gettid().as_raw_nonzero().get();
    if real == real_pid() { process() } else { real }
}

/// From now on the program's `known` means the child `real`.
pub fn bind_child(known: i32, real: i32) {
    let mut children = lock(&CHILDREN);
    children.retain(|&(earlier, _)| earlier != known);
    if known != real {
        children.push((known, real));
    }
}

/// The id by which the program is to know a new child. After a move to another host, the real one
/// may be an id that it knows some other process by.
pub fn name_child(real: i32) -> i32 {
    const PAST_ANY_ID: usize = 1 << 22;
    let is_free = |&id: &i32| [id, NOBODY].contains(&to_real(id));
    (real..NOBODY).step_by(PAST_ANY_ID).find(is_free).unwrap_or(real)
}

pub fn known_child(real: i32) -> i32 {
    lock(&CHILDREN).iter().find(|child| child.1 == real).map_or(real, |child| child.0)
}

/// A negative id names the process group that the process leads.
pub fn to_real(known: i32) -> i32 {
    let real = match known.saturating_abs() {
        id @ (0 | 1) => id,
        id if id == process() || id == AT_LOAD.load(Relaxed) => real_pid(),
        id if id == parent() => real_parent(),
        id => lock(&CHILDREN).iter().find(|child| child.0 == id).map_or(id, |child| child.1),
    };
    real * known.signum()
}

/// Puts real ids into the call. If that changes its path, the new one must outlive the call.
#[must_use]
pub fn translate(call: &mut Call, path: Option<PathArgument>) -> Option<CString> {
    for &index in cpu::pid_arguments(call) {
        let known = call.arguments[index] as i32;
        let real = to_real(known);
        if real != known {
            call.arguments[index] = real as usize;
        }
    }
    if call.number == libc::SYS_clock_getres && (call.arguments[0] as i32) < 0 {
        // The number of a CPU clock has an id in it.
        let clock = call.arguments[0] as i32;
        call.arguments[0] = (!to_real(!(clock >> 3)) << 3 | clock & 7) as usize;
    }
    let path = path?;
    let translated = translate_path(path.name.to_str().ok()?)?;
    call.arguments[path.index] = translated.as_ptr() as usize;
    Some(translated)
}

pub fn real_path(path: &CStr) -> Cow<'_, CStr> {
    path.to_str().ok().and_then(translate_path).map_or(Cow::Borrowed(path), Cow::Owned)
}

/// `/proc/ID/...` and `/proc/.../task/ID/...`.
fn translate_path(path: &str) -> Option<CString> {
    let inside = path.strip_prefix("/proc/")?;
    let names = || std::iter::once("task").chain(inside.split('/')).zip(inside.split('/'));
    let replacement = |(before, name): (&str, &str)| {
        let known = name.parse().ok().filter(|_| before == "task")?;
        Some(to_real(known)).filter(|&real| real != known)
    };
    names().find_map(replacement)?;
    let translated =
        names().map(|pair| replacement(pair).map_or(pair.1.to_owned(), |real| real.to_string()));
    CString::new(format!("/proc/{}", translated.collect::<Vec<_>>().join("/"))).ok()
}
