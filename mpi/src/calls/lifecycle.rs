//! Joining the job and leaving it, in the world model and for sessions alike.

use undying_protocol::Rank;
use undying_runtime::session::{self, this_thread};
use undying_runtime::{Cause, Communicator, Error, ErrorClass, Result, ensure, error};

use super::attribute::{self, Host};
use super::errhandler;
use crate::abi::*;
use crate::arguments::{Handle, Pointer};
use crate::call::{Call, NO_OWNER};
use crate::state::CommEntry;

#[derive(Clone, Copy)]
pub struct Job {
    pub rank: Rank,
    pub size: u32,
}

#[derive(Clone, Copy, Default)]
enum Membership {
    #[default]
    NotYet,
    Joined(Job),
    Left,
}

#[derive(Default)]
pub struct Lifecycle {
    membership: Membership,
    initialized: bool,
    finalized: bool,
    thread_level: Option<i32>,
    main_thread: libc::pthread_t,
}

impl Lifecycle {
    pub fn running(&self) -> Result<Job> {
        match self.membership {
            Membership::Joined(job) => Ok(job),
            Membership::NotYet => Err(error!(Other, "MPI has not been initialized")),
            Membership::Left => Err(error!(Other, "MPI has been finalized")),
        }
    }

    /// Says why a handle is no longer valid, if the process has left its job.
    pub fn explain(&self, error: Error) -> Error {
        match (self.membership, error.cause()) {
            (
                Membership::Left,
                Cause::Library { class: class @ (ErrorClass::Comm | ErrorClass::Request), message },
            ) => Error::new(*class, format_args!("{message}; MPI has been finalized")),
            _ => error,
        }
    }
}

/// Joins the job unless this process already has.
pub(super) fn join(call: &mut Call) -> Result<Job> {
    if let Membership::NotYet = call.lifecycle.membership {
        call.guard.unlocked(session::init).map_err(|failure| error!(Other, "{failure}"))?;
        let (rank, size) = session::rank_and_size(&call.guard);
        let job = Job { rank, size };
        call.lifecycle.membership = Membership::Joined(job);
        call.lifecycle.main_thread = this_thread();
        call.infos
            .get_mut(Handle::new(MPI_INFO_ENV, "info"))?
            .set("maxprocs", job.size.to_string());
    }
    call.lifecycle.running()
}

/// Leaves the job once neither the world nor a session needs it. Until the process is `exiting`, one
/// that has used only sessions may yet start another.
pub(super) fn leave_if_done(call: &mut Call, exiting: bool) {
    let lifecycle = &call.lifecycle;
    let world_done = lifecycle.finalized || (exiting && !lifecycle.initialized);
    if world_done && lifecycle.running().is_ok() && call.sessions.made().next().is_none() {
        call.lifecycle.membership = Membership::Left;
        call.guard.unlocked(session::finalize);
        // Nobody would get what is sent from now on, so nothing is left to send with.
        call.communicators.remove_made();
        call.guard.objects.forget_requests();
    }
}

/// Arranges for a process that never calls `MPI_Finalize` to leave once its sessions have ended.
pub(super) fn leave_at_exit() {
    static JOINER: std::sync::OnceLock<u32> = std::sync::OnceLock::new();
    extern "C" fn leave() {
        // A child of the rank inherits the handler, but is no member of the job.
        if JOINER.get() == Some(&std::process::id()) {
            Call::run("exit", NO_OWNER, |call| {
                leave_if_done(call, true);
                Ok(())
            });
        }
    }
    JOINER.get_or_init(|| {
        // SAFETY: the handler is an ordinary function, which libc forgets if the library is unloaded.
        unsafe { libc::atexit(leave) };
        std::process::id()
    });
}

fn start(call: &mut Call, thread_level: i32) -> Result {
    ensure!(!call.lifecycle.initialized, Other, "MPI has already been initialized");
    let Job { rank, size } = join(call)?;
    let predefined = [
        (MPI_COMM_WORLD, "MPI_COMM_WORLD", Communicator::world(rank, size)),
        (MPI_COMM_SELF, "MPI_COMM_SELF", Communicator::alone(rank)),
    ];
    for (handle, name, communicator) in predefined {
        call.communicators.define(
            handle,
            CommEntry { name: name.into(), ..CommEntry::new(communicator, MPI_ERRORS_ARE_FATAL) },
        );
    }
    let lifecycle = &mut call.lifecycle;
    (lifecycle.initialized, lifecycle.thread_level, lifecycle.main_thread) =
        (true, Some(thread_level), this_thread());
    Ok(())
}

pub fn init(call: &mut Call, _argc: *mut i32, _argv: *mut *mut *mut u8) -> Result {
    start(call, MPI_THREAD_SINGLE)
}

/// Every level costs the same, so a program gets the one that it asks for.
pub fn init_thread(
    call: &mut Call,
    _argc: *mut i32,
    _argv: *mut *mut *mut u8,
    required: i32,
    provided: Pointer<i32>,
) -> Result {
    let level = required.clamp(MPI_THREAD_SINGLE, MPI_THREAD_MULTIPLE);
    start(call, level)?;
    provided.give(level)
}

pub fn finalize(call: &mut Call) -> Result {
    call.lifecycle.running()?;
    ensure!(
        call.lifecycle.initialized && !call.lifecycle.finalized,
        Other,
        "there is no MPI_Init left to match"
    );
    // While the voters can still call MPI.
    call.guard.drain_all().map_err(|refusal| error!(Other, "{refusal}"))?;
    let predefined = [MPI_COMM_SELF, MPI_COMM_WORLD].map(|raw| Handle::new(raw, "comm"));
    predefined
        .into_iter()
        .try_for_each(|comm| attribute::delete_all(call, Host::Communicator(comm)))?;
    for comm in predefined {
        errhandler::release(call, call.communicators.get(comm)?.errhandler);
        call.communicators.undefine(comm.raw);
    }
    call.lifecycle.finalized = true;
    leave_if_done(call, false);
    Ok(())
}

pub fn initialized(call: &mut Call, flag: Pointer<i32>) -> Result {
    flag.give(call.lifecycle.initialized.into())
}

pub fn finalized(call: &mut Call, flag: Pointer<i32>) -> Result {
    flag.give(call.lifecycle.finalized.into())
}

pub fn abort(call: &mut Call, _comm: Handle, code: i32) -> Result {
    call.guard
        .unlocked(|| session::abort(code, &format!("MPI_Abort was called with error code {code}")))
}

pub fn query_thread(call: &mut Call, provided: Pointer<i32>) -> Result {
    provided.give(call.lifecycle.thread_level.unwrap_or(MPI_THREAD_MULTIPLE))
}

pub fn is_thread_main(call: &mut Call, flag: Pointer<i32>) -> Result {
    flag.give((call.lifecycle.main_thread == this_thread()).into())
}
