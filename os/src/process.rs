//! Finding, reaping and stopping the processes that we started.

use std::ffi::{CString, OsStr, OsString};
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, PidfdFlags, Signal, WaitOptions};

/// The kernel's number for this process, even where the program is shown another.
pub fn real_pid() -> i32 {
    rustix::process::getpid().as_raw_nonzero().get()
}

/// Sends `SIGKILL`. A process that is already gone is no error.
pub fn kill(pid: i32) {
    signal(pid, libc::SIGKILL);
}

pub fn signal(pid: i32, signal: i32) {
    if let Some((pid, signal)) = Pid::from_raw(pid.max(0)).zip(Signal::from_named_raw(signal)) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

/// A process's line in `proc_pid_stat(5)`.
pub struct Stat(String);

impl Stat {
    pub const PARENT: usize = 4;
    pub const FLAGS: usize = 9;
    pub const MINOR_FAULTS: usize = 10;

    /// `process` is an id, or `self`.
    pub fn of(process: impl std::fmt::Display) -> Stat {
        Stat(crate::machine::read(format!("/proc/{process}/stat")))
    }

    /// By its number on that page, from 4. It is 0 if the process is gone.
    pub fn field(&self, number: usize) -> u64 {
        let after_name = self.0.rsplit(')').next().unwrap_or_default();
        after_name.split_whitespace().nth(number - 3).and_then(|it| it.parse().ok()).unwrap_or(0)
    }
}

pub fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    lists
        .flat_map(|list| list.split_whitespace().flat_map(str::parse).collect::<Vec<_>>())
        .collect()
}

/// `pid` and all below it, parents first.
pub fn tree(pid: i32) -> Vec<i32> {
    let mut found = vec![pid];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(children(parent));
        next += 1;
    }
    found
}

/// Kills and reaps everything below this process, which must be a subreaper.
pub fn kill_descendants() {
    loop {
        // Parents go first, so that no wrapper sees its child die and runs on.
        tree(real_pid()).into_iter().skip(1).for_each(kill);
        if let Err(rustix::io::Errno::CHILD) = rustix::process::wait(WaitOptions::empty()) {
            return;
        }
        while let Ok(Some(_)) = rustix::process::wait(WaitOptions::NOHANG) {}
    }
}

/// Gives `report` the pid and wait status of a child that has ended, and only then reaps it: if
/// this process dies in between, the child's next parent finds it again. False if there was none.
pub fn reap(report: impl FnOnce(i32, i32)) -> bool {
    let options = libc::WEXITED | libc::WNOWAIT | libc::WNOHANG;
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: `info` is writable, all zeros is a valid value of it, and `waitid` fills in the
    // fields of a child's signal or leaves them zero.
    let (pid, code, status) = unsafe {
        libc::waitid(libc::P_ALL, 0, info.as_mut_ptr(), options);
        let info = info.assume_init();
        (info.si_pid(), info.si_code, info.si_status())
    };
    if pid == 0 {
        return false;
    }
    report(pid, if code == libc::CLD_EXITED { status << 8 } else { status });
    let _ = rustix::process::waitpid(Pid::from_raw(pid), WaitOptions::empty());
    true
}

/// Exits without running the program's exit handlers or flushing its buffers.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(code) }
}

/// Becomes another program, with its environment in exactly this order. Returns only to say why not.
pub fn exec(path: &OsStr, arguments: &[OsString], environment: &[OsString]) -> std::io::Error {
    let leak =
        |text: &OsStr| CString::new(text.as_bytes()).unwrap_or_default().into_raw().cast_const();
    let list = |texts: &[OsString]| -> Vec<_> {
        texts.iter().map(|text| leak(text)).chain([std::ptr::null()]).collect()
    };
    // SAFETY: the strings are leaked, and each list ends with a null and outlives the call.
    unsafe {
        // Rust's runtime ignores it, and the program would inherit that.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::execve(leak(path), list(arguments).as_ptr(), list(environment).as_ptr());
    }
    std::io::Error::last_os_error()
}

/// Turns address randomisation off for what this process executes next. Where a container
/// forbids that, a replay that depends on addresses is caught as a divergence.
pub fn fix_addresses() {
    // SAFETY: `personality` touches no memory. All ones asks for the current value.
    unsafe { libc::personality((libc::personality(0xffff_ffff) | libc::ADDR_NO_RANDOMIZE) as _) };
}

/// Whether this process was told to ignore a signal, as by `nohup`.
pub fn ignores(signal: i32) -> bool {
    let status = crate::machine::read("/proc/self/status");
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// Has the kernel kill the command's process when the thread that spawns it ends. This is for
/// programs that cannot watch a lifeline, such as `ssh`.
pub fn tie_to_this_thread(command: &mut Command) -> &mut Command {
    let parent = rustix::process::getpid();
    let tie = move || {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        let is_orphan = rustix::process::getppid() != Some(parent);
        if is_orphan { Err(rustix::io::Errno::SRCH.into()) } else { Ok(()) }
    };
    // SAFETY: between fork and exec it only makes system calls, and allocates nothing.
    unsafe { command.pre_exec(tie) }
}

/// Makes orphans below this process its children.
pub fn adopt_orphans() -> std::io::Result<()> {
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

/// False for a process that has ended, even if it has not been reaped.
pub fn is_alive(pid: i32) -> bool {
    watch(pid).is_ok_and(|watched| !has_ended(&watched, Some(Duration::ZERO)))
}

/// A descriptor that becomes readable when the process ends.
pub fn watch(pid: i32) -> std::io::Result<OwnedFd> {
    let pid = Pid::from_raw(pid.max(0)).ok_or(rustix::io::Errno::SRCH)?;
    Ok(rustix::process::pidfd_open(pid, PidfdFlags::empty())?)
}

fn has_ended(watched: &OwnedFd, limit: Option<Duration>) -> bool {
    let limit = limit.and_then(|limit| limit.try_into().ok());
    let poll = || rustix::event::poll(&mut [PollFd::new(watched, PollFlags::IN)], limit.as_ref());
    rustix::io::retry_on_intr(poll) != Ok(0)
}

/// Returns once a process that was killed can no longer write to anything.
pub fn await_end(pid: i32) {
    if let Ok(watched) = watch(pid) {
        has_ended(&watched, None);
    }
}
