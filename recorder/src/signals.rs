//! Keeps SIGSYS ours. The kernel kills a thread whose call is trapped while the signal is blocked, so
//! no mask may hold it; and the program's own handler for it is only remembered.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use crate::cpu::{self, Call, Frame};
use crate::memory::Span;
use crate::{lock, termination, thread};

pub type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

const SIGSYS_BIT: u64 = 1 << (libc::SIGSYS - 1);
pub const SA_RESTORER: u64 = 0x0400_0000;
/// What glibc cancels threads with.
const SIGCANCEL: c_int = 32;

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: usize,
    pub flags: u64,
    pub restorer: usize,
    pub mask: u64,
}

static PROGRAMS_ACTION: Mutex<Action> =
    Mutex::new(Action { handler: libc::SIG_DFL, flags: 0, restorer: 0, mask: 0 });

impl Action {
    /// With no mask of its own the handler is transparent: other signals interrupt the calls that it makes.
    pub fn for_traps(handler: Handler, more_flags: c_int) -> Action {
        let flags = (libc::SA_SIGINFO | libc::SA_NODEFER | more_flags) as u64 | SA_RESTORER;
        Action { handler: handler as usize, flags, restorer: cpu::signal_return(), mask: 0 }
    }

    /// Gives this to a `sigaction` as the old action, and returns the call's result.
    pub fn answer(self, call: &Call) -> i64 {
        let fields = [self.handler as u64, self.flags, self.restorer as u64, self.mask];
        for (field, value) in fields.into_iter().enumerate() {
            argument::<Action>(call, 2).set_long(field, value as i64);
        }
        0
    }

    fn has(&self, flag: c_int) -> bool {
        self.flags & flag as u64 != 0
    }
}

pub fn exchange_action(signal: c_int, new: Option<&Action>) -> Action {
    let mut old = Action::default();
    let new = new.map_or(0, |new| std::ptr::from_ref(new) as usize);
    // SAFETY: both pointers are to actions that outlive the call.
    unsafe { Call::new(libc::SYS_rt_sigaction, [signal as usize, new, &raw mut old as usize, 8]) }
        .execute();
    old
}

/// Makes `handler` receive the calling thread's trapped calls, whatever the process set up before.
pub fn take_sigsys(handler: Handler) {
    let ours = Action::for_traps(handler, 0);
    let before = exchange_action(libc::SIGSYS, Some(&ours));
    if before.handler != ours.handler {
        *lock(&PROGRAMS_ACTION) = before;
    }
    for signal in 1..=64 {
        let action = exchange_action(signal, None);
        if action.mask & SIGSYS_BIT != 0 {
            exchange_action(signal, Some(&Action { mask: action.mask & !SIGSYS_BIT, ..action }));
        }
    }
    let mask = SIGSYS_BIT;
    // SAFETY: the mask outlives the call.
    unsafe {
        Call::new(
            libc::SYS_rt_sigprocmask,
            [libc::SIG_UNBLOCK as usize, &raw const mask as usize, 0, 8],
        )
    }
    .execute();
}

pub fn is_handled(signal: c_int) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&exchange_action(signal, None).handler)
}

/// glibc's handlers for cancellation and `setuid` ignore a signal whose sender is not `getpid()`, and
/// the kernel names the real sender. Only they run with just one of their two signals blocked.
pub fn is_in_libcs_handler(frame: &mut Frame) -> bool {
    (*frame.signal_mask() >> (SIGCANCEL - 1) & 0b11).count_ones() == 1
}

fn argument<T>(call: &Call, index: usize) -> Span {
    // SAFETY: the program lends this memory to the kernel for the length of the call.
    unsafe { Span::new(call.arguments[index], size_of::<T>()) }
}

/// `sigprocmask`, applied to the mask that the handler's return installs.
pub fn set_mask(call: &Call, frame: &mut Frame) -> i64 {
    let (given, old) = (argument::<u64>(call, 1), *frame.signal_mask());
    if !given.is_empty() {
        let given = given.long(0) as u64;
        *frame.signal_mask() = !SIGSYS_BIT
            & match call.arguments[0] as c_int {
                libc::SIG_BLOCK => old | given,
                libc::SIG_UNBLOCK => old & !given,
                libc::SIG_SETMASK => given,
                _ => return -i64::from(libc::EINVAL),
            };
    }
    argument::<u64>(call, 2).set_long(0, old as i64);
    0
}

fn given_action(call: &Call) -> Option<Action> {
    let given = argument::<Action>(call, 1);
    let [handler, flags, restorer, mask] = [0, 1, 2, 3].map(|field| given.long(field) as u64);
    (!given.is_empty()).then_some(Action {
        handler: handler as usize,
        flags,
        restorer: restorer as usize,
        mask,
    })
}

/// Go's runtime announces itself by how it takes SIGSYS. Its stacks have no room for a signal frame.
pub fn announces_small_stacks(call: &Call) -> bool {
    call.arguments[0] as c_int == libc::SIGSYS
        && given_action(call)
            .is_some_and(|action| action.has(libc::SA_ONSTACK) && action.mask.count_zeros() <= 2)
}

/// `sigaction`.
pub fn set_action(call: &Call) -> i64 {
    let (signal, mut given) = (call.arguments[0] as c_int, given_action(call));
    if signal == libc::SIGSYS {
        let mut remembered = lock(&PROGRAMS_ACTION);
        let new = given.unwrap_or(*remembered);
        return std::mem::replace(&mut *remembered, new).answer(call);
    }
    given.iter_mut().for_each(|action| action.mask &= !SIGSYS_BIT);
    if termination::is_shielded(signal) {
        return termination::exchange(given).answer(call);
    }
    let mut call = *call;
    if let Some(action) = &mut given {
        if signal == SIGCANCEL {
            // Newer glibc cancels a call that waits at an address not its own only if the call fails.
            action.flags &= !(libc::SA_RESTART as u64);
        }
        call.arguments[1] = std::ptr::from_ref(action) as usize;
    }
    call.execute()
}

/// Room for the mask that a call such as `sigsuspend` waits under, without SIGSYS.
#[derive(Default)]
pub struct WaitMask {
    mask: u64,
    address_and_size: [usize; 2],
}

impl WaitMask {
    /// If need be, points `call` at `self`, which must then stay where it is.
    pub fn substitute(&mut self, call: &mut Call) {
        let Some((index, indirect)) = cpu::mask_argument(call) else { return };
        let mut given = argument::<u64>(call, index);
        if indirect {
            // SAFETY: the pair starts with the mask's address, which is lent like the pair itself.
            given = unsafe { Span::new(given.long(0) as usize, 8) };
        }
        if given.long(0) as u64 & SIGSYS_BIT != 0 {
            self.mask = given.long(0) as u64 & !SIGSYS_BIT;
            self.address_and_size = [&raw const self.mask as usize, 8];
            call.arguments[index] = if indirect {
                &raw const self.address_and_size as usize
            } else {
                self.address_and_size[0]
            };
        }
    }
}

/// Delivers a SIGSYS that came from `kill` or seccomp as the program asked.
pub fn deliver_to_program(info: *mut libc::siginfo_t, context: *mut c_void) {
    let inside = thread::enter();
    let action = *lock(&PROGRAMS_ACTION);
    match action.handler {
        libc::SIG_IGN => {}
        libc::SIG_DFL => {
            exchange_action(libc::SIGSYS, Some(&action));
            // SAFETY: this ends the process, as the signal would have.
            unsafe { libc::raise(libc::SIGSYS) };
        }
        address => {
            drop(inside);
            // SAFETY: the program gave this function as a handler; one that takes fewer arguments ignores the rest.
            let handler = unsafe { std::mem::transmute::<usize, Handler>(address) };
            handler(libc::SIGSYS, info, context);
        }
    }
}
