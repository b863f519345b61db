//! Inspecting and freeing communicators.

use undying_runtime::collective::Op;
use undying_runtime::{Communicator, Group, Likeness, Result, error};

use super::attribute::{self, Host};
use super::info::Info;
use super::{errhandler, group, info};
use crate::abi::*;
use crate::arguments::{Handle, Pointer, Text};
use crate::call::Call;

#[inline]
pub fn comm_size(call: &mut Call, comm: Handle, size: Pointer<i32>) -> Result {
    size.give(call.communicator(comm)?.size() as i32)
}

#[inline]
pub fn comm_rank(call: &mut Call, comm: Handle, rank: Pointer<i32>) -> Result {
    rank.give(call.communicator(comm)?.rank() as i32)
}

pub fn comm_group(call: &mut Call, comm: Handle, out: Pointer<i32>) -> Result {
    group::give(call, call.communicator(comm)?.group().clone(), out)
}

pub fn comm_compare(call: &mut Call, comm1: Handle, comm2: Handle, result: Pointer<i32>) -> Result {
    let (first, second) = (call.communicator(comm1)?, call.communicator(comm2)?);
    // Only an intercommunicator's peers differ from its own group.
    result.give(
        match first.group().compare(second.group()).max(first.peers().compare(second.peers())) {
            _ if comm1.raw == comm2.raw => MPI_IDENT,
            Likeness::Identical => MPI_CONGRUENT,
            Likeness::Similar => MPI_SIMILAR,
            Likeness::Unequal => MPI_UNEQUAL,
        },
    )
}

pub fn comm_test_inter(call: &mut Call, comm: Handle, flag: Pointer<i32>) -> Result {
    flag.give(call.communicator(comm)?.remote_group().is_some().into())
}

pub(super) fn remote(call: &Call, comm: Handle) -> Result<Group> {
    call.communicator(comm)?
        .remote_group()
        .cloned()
        .ok_or_else(|| error!(Comm, "{} is not an intercommunicator", comm.name))
}

pub fn comm_remote_size(call: &mut Call, comm: Handle, size: Pointer<i32>) -> Result {
    size.give(remote(call, comm)?.size() as i32)
}

pub fn comm_remote_group(call: &mut Call, comm: Handle, out: Pointer<i32>) -> Result {
    group::give(call, remote(call, comm)?, out)
}

pub fn comm_get_name(call: &mut Call, comm: Handle, name: Text, len: Pointer<i32>) -> Result {
    let text = if comm.raw == MPI_COMM_NULL {
        &b"MPI_COMM_NULL"[..]
    } else {
        &call.communicators.get(comm)?.name
    };
    len.give(name.write(text, MPI_MAX_OBJECT_NAME)?)
}

pub fn comm_set_name(call: &mut Call, comm: Handle, name: Text) -> Result {
    call.communicators.get_mut(comm)?.name = name.read()?;
    Ok(())
}

pub fn comm_get_info(call: &mut Call, comm: Handle, out: Pointer<i32>) -> Result {
    let hints = call.communicators.get(comm)?.hints.clone().with_memory_kinds();
    out.give(call.infos.insert(hints))
}

pub fn comm_set_info(call: &mut Call, comm: Handle, hints: Handle) -> Result {
    let hints = info::optional(call, hints)?;
    let communicator = call.communicator(comm)?.clone();
    let strategies = choose_strategies(call, &communicator, &hints)?;
    let entry = call.communicators.get_mut(comm)?;
    entry.hints.adopt_assertions(&hints);
    entry.hints.adopt(strategies);
    Ok(())
}

/// Acts on the keys `undying_strategy_OP`, and returns them.
pub(super) fn choose_strategies(
    call: &mut Call,
    communicator: &Communicator,
    hints: &Info,
) -> Result<Info> {
    let mut chosen = Info::default();
    for op in Op::ALL {
        let key = format!("undying_strategy_{op}");
        if let Some(name) = hints.get(key.as_bytes()) {
            communicator.set_strategy(&mut call.guard, op, String::from_utf8_lossy(name).trim())?;
            chosen.set(key, name);
        }
    }
    Ok(chosen)
}

/// No job is ever spawned by another.
pub fn comm_get_parent(_call: &mut Call, parent: Pointer<i32>) -> Result {
    parent.give(MPI_COMM_NULL)
}

/// Operations in progress keep what they need of the communicator, so this never waits.
pub fn comm_free(call: &mut Call, comm: Pointer<i32>) -> Result {
    let handle = comm.handle();
    call.owner = handle.raw;
    call.communicators.check_removable(handle)?;
    attribute::delete_all(call, Host::Communicator(handle))?;
    let entry = call.communicators.remove(handle)?;
    errhandler::outlive(call, handle.raw, entry.errhandler);
    comm.give(MPI_COMM_NULL)
}
