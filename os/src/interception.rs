//! Stopping chosen system calls of other programs until we have looked at them, through seccomp.
//! It is no barrier: every call goes on as it was made.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};

/// Offsets in the kernel's `seccomp_data`, and its name for this processor.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;
const X86_64: u32 = 0xc000_003e;

pub struct Rule {
    pub number: i64,
    /// An argument, and the bits of which it must have one. Without it, every such call stops.
    pub only_with: Option<(u32, u32)>,
}

pub struct Call {
    /// The thread that made it.
    pub thread: u32,
    pub number: i64,
    pub arguments: [u64; 6],
}

pub struct Interceptor(OwnedFd);

fn program(rules: &[Rule]) -> Vec<sock_filter> {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset| step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0);
    let [allow, stop] = [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF]
        .map(|action| step(BPF_RET | BPF_K, action, 0, 0));
    let mut steps =
        vec![load(ARCHITECTURE), step(BPF_JMP | BPF_JEQ, X86_64, 1, 0), allow, load(NUMBER)];
    for rule in rules {
        let body = rule.only_with.map_or(vec![stop], |(argument, bits)| {
            vec![load(ARGUMENTS + 8 * argument), step(BPF_JMP | BPF_JSET, bits, 0, 1), stop, allow]
        });
        steps.push(step(BPF_JMP | BPF_JEQ, rule.number as u32, 0, body.len() as u8));
        steps.extend(body);
    }
    steps.push(allow);
    steps
}

impl Interceptor {
    /// Covers this thread and all that it starts from now on. Another thread must serve it.
    pub fn cover_this_thread(rules: &[Rule]) -> io::Result<Interceptor> {
        rustix::thread::set_no_new_privs(true)?;
        let mut steps = program(rules);
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // Without the second flag, older kernels would slow the program down against speculation.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // Since Linux 5.19, a signal need not interrupt a call that we are looking at.
        for flags in [flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, flags] {
            // SAFETY: `program` and its steps outlive the call, which copies them.
            let listener = unsafe {
                libc::syscall(
                    libc::SYS_seccomp,
                    libc::SECCOMP_SET_MODE_FILTER,
                    flags,
                    &raw const program,
                )
            };
            if listener >= 0 {
                // SAFETY: the kernel has just made this descriptor for us.
                return Ok(Interceptor(unsafe { OwnedFd::from_raw_fd(listener as i32) }));
            }
        }
        Err(io::Error::last_os_error())
    }

    /// Waits for a call, shows it to `look`, and lets it go on. A caller that dies is no error.
    pub fn serve_one(&self, look: impl FnOnce(&Call)) -> io::Result<()> {
        // SAFETY: it holds only integers, and the kernel wants it zeroed.
        let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request fills in just this structure.
        if unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice)
        } < 0
        {
            let error = io::Error::last_os_error();
            let is_passing = matches!(error.raw_os_error(), Some(libc::EINTR | libc::ENOENT));
            return if is_passing { Ok(()) } else { Err(error) };
        }
        look(&Call {
            thread: notice.pid,
            number: notice.data.nr.into(),
            arguments: notice.data.args,
        });
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        let answer = libc::seccomp_notif_resp { id: notice.id, val: 0, error: 0, flags };
        // SAFETY: the request only reads this structure.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const answer)
        };
        Ok(())
    }
}
