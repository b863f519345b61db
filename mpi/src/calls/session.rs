//! The sessions model. Every session shares the process's one place in the job.

use undying_protocol::Rank;
use undying_runtime::{Group, Result, error};

use super::info::{self, Info};
use super::lifecycle::{self, Job};
use super::{errhandler, group};
use crate::abi::*;
use crate::arguments::{Handle, Pointer, Text, natural};
use crate::call::Call;
use crate::state::SessionEntry;

const WORLD: &[u8] = b"mpi://WORLD";
const SELF: &[u8] = b"mpi://SELF";
const PROCESS_SETS: [&[u8]; 2] = [WORLD, SELF];

pub(super) fn process_set(job: Job, name: &[u8]) -> Option<Group> {
    if name.eq_ignore_ascii_case(WORLD) {
        return Some(Rank::all(job.size).collect());
    }
    name.eq_ignore_ascii_case(SELF).then(|| Group::from_iter([job.rank]))
}

fn named_set(call: &Call, session: Handle, name: Text) -> Result<Group> {
    call.sessions.get(session)?;
    let name = name.read()?;
    process_set(call.lifecycle.running()?, &name)
        .ok_or_else(|| error!(Arg, "pset_name \"{}\" is no process set", name.escape_ascii()))
}

pub fn session_init(call: &mut Call, hints: Handle, handler: Handle, out: Pointer<i32>) -> Result {
    info::optional(call, hints)?;
    let handler = errhandler::initial(call, handler, MPI_SESSION_NULL)?;
    lifecycle::join(call)?;
    call.guard.unlocked(lifecycle::leave_at_exit);
    let entry = SessionEntry { errhandler: errhandler::retain(call, handler), send_buffer: None };
    out.give(call.sessions.insert(entry))
}

pub fn session_finalize(call: &mut Call, session: Pointer<i32>) -> Result {
    let entry = call.sessions.remove(session.handle())?;
    errhandler::release(call, entry.errhandler);
    lifecycle::leave_if_done(call, false);
    session.give(MPI_SESSION_NULL)
}

pub fn session_get_info(call: &mut Call, session: Handle, out: Pointer<i32>) -> Result {
    call.sessions.get(session)?;
    let mut hints = Info::default().with_memory_kinds();
    hints.set("thread_level", "MPI_THREAD_MULTIPLE");
    out.give(call.infos.insert(hints))
}

pub fn session_get_num_psets(
    call: &mut Call,
    session: Handle,
    _hints: Handle,
    count: Pointer<i32>,
) -> Result {
    call.sessions.get(session)?;
    count.give(PROCESS_SETS.len() as i32)
}

pub fn session_get_nth_pset(
    call: &mut Call,
    session: Handle,
    _hints: Handle,
    n: i32,
    len: Pointer<i32>,
    name: Text,
) -> Result {
    call.sessions.get(session)?;
    let set = PROCESS_SETS.get(n as usize).ok_or_else(|| {
        error!(Arg, "n is {n}, but there are {} process sets", PROCESS_SETS.len())
    })?;
    if natural(len.get(), "pset_len")? > 0 {
        name.write(set, len.get())?;
    }
    len.give(set.len() as i32 + 1)
}

pub fn session_get_pset_info(
    call: &mut Call,
    session: Handle,
    name: Text,
    out: Pointer<i32>,
) -> Result {
    let mut info = Info::default();
    info.set("mpi_size", named_set(call, session, name)?.size().to_string());
    out.give(call.infos.insert(info))
}

pub fn group_from_session_pset(
    call: &mut Call,
    session: Handle,
    name: Text,
    out: Pointer<i32>,
) -> Result {
    group::give(call, named_set(call, session, name)?, out)
}
