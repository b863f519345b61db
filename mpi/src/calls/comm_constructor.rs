//! Making communicators.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use undying_runtime::{Communicator, Group, Result, ensure, error};

use super::attribute::{self, Host};
use super::info::{self, Info};
use super::{communicator, environment, errhandler, request};
use crate::abi::*;
use crate::arguments::{self, Handle, Pointer, Text};
use crate::call::Call;
use crate::state::CommEntry;

fn give_with(
    call: &mut Call,
    new: Option<Communicator>,
    errhandler: i32,
    hints: &Info,
    out: Pointer<i32>,
) -> Result {
    let Some(new) = new else { return out.give(MPI_COMM_NULL) };
    let strategies = communicator::choose_strategies(call, &new, hints)?;
    let mut entry = CommEntry::new(new, errhandler::retain(call, errhandler));
    entry.hints.adopt(strategies);
    entry.hints.adopt_assertions(hints);
    out.give(call.communicators.insert(entry))
}

/// The child inherits its parent's error handler.
pub(super) fn give_child(
    call: &mut Call,
    parent: Handle,
    child: Option<Communicator>,
    out: Pointer<i32>,
) -> Result {
    give_with(call, child, call.communicators.get(parent)?.errhandler, &Info::default(), out)
}

pub fn comm_dup(call: &mut Call, comm: Handle, out: Pointer<i32>) -> Result {
    comm_dup_with_info(call, comm, Handle::new(MPI_INFO_NULL, "info"), out)
}

pub fn comm_dup_with_info(
    call: &mut Call,
    comm: Handle,
    hints: Handle,
    out: Pointer<i32>,
) -> Result {
    let (hints, parent) = (info::optional(call, hints)?, call.communicators.get(comm)?);
    let (copy, errhandler) = (parent.communicator.duplicate(), parent.errhandler);
    give_with(call, Some(copy), errhandler, &hints, out)?;
    attribute::copy_all(call, Host::Communicator(comm), Host::Communicator(out.handle()))
        .inspect_err(|_| {
            drop(communicator::comm_free(call, out));
            call.owner = comm.raw;
        })
}

/// Duplicating sends no message, so the request is complete from the start.
pub fn comm_idup(call: &mut Call, comm: Handle, out: Pointer<i32>, done: Pointer<i32>) -> Result {
    comm_dup(call, comm, out)?;
    request::give_finished(call, done)
}

pub fn comm_idup_with_info(
    call: &mut Call,
    comm: Handle,
    hints: Handle,
    out: Pointer<i32>,
    done: Pointer<i32>,
) -> Result {
    comm_dup_with_info(call, comm, hints, out)?;
    request::give_finished(call, done)
}

fn subgroup(call: &Call, parent: &Communicator, group: Handle) -> Result<Group> {
    let group = call.groups.get(group)?;
    ensure!(group.is_subset_of(parent.group()), Group, "group has a member that is not in comm");
    Ok(group.clone())
}

pub fn comm_create(call: &mut Call, comm: Handle, group: Handle, out: Pointer<i32>) -> Result {
    let parent = call.communicator(comm)?.clone();
    let group = subgroup(call, &parent, group)?;
    let child = parent.create(&mut call.guard, group)?;
    give_child(call, comm, child, out)
}

pub fn section(
    call: &mut Call,
    comm: Handle,
    members: &[usize],
    tag: i32,
    hints: Handle,
    out: Pointer<i32>,
) -> Result {
    let (hints, parent) = (info::optional(call, hints)?, call.communicators.get(comm)?);
    let section = parent.communicator.section(members, arguments::tag(tag, "tag")?)?;
    give_with(call, section, parent.errhandler, &hints, out)
}

pub fn comm_create_group(
    call: &mut Call,
    comm: Handle,
    group: Handle,
    tag: i32,
    out: Pointer<i32>,
) -> Result {
    let parent = call.intracommunicator(comm)?;
    let child = parent.subgroup(subgroup(call, parent, group)?, arguments::tag(tag, "tag")?);
    give_child(call, comm, child, out)
}

pub fn comm_split(
    call: &mut Call,
    comm: Handle,
    color: i32,
    key: i32,
    out: Pointer<i32>,
) -> Result {
    let color = (color != MPI_UNDEFINED).then(|| arguments::natural(color, "color")).transpose()?;
    let parent = call.communicator(comm)?.clone();
    let child = parent.split(&mut call.guard, color.map(|color| color as u64), key.into())?;
    give_child(call, comm, child, out)
}

/// The host is the only hardware resource that Undying knows of.
pub fn comm_split_type(
    call: &mut Call,
    comm: Handle,
    split_type: i32,
    key: i32,
    hints: Handle,
    out: Pointer<i32>,
) -> Result {
    let (hints, job) = (info::optional(call, hints)?, call.lifecycle.running()?);
    let host = BuildHasherDefault::<DefaultHasher>::new().hash_one(environment::host_name(call));
    let by_host = hints.get(b"mpi_hw_resource_type") == Some(b"mpi_shared_memory");
    let color = match (split_type, hints.get(b"mpi_pset_name")) {
        (MPI_COMM_TYPE_SHARED, _) => Some(host),
        (MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED, _) if by_host => Some(host),
        (MPI_COMM_TYPE_RESOURCE_GUIDED, Some(name)) => {
            super::session::process_set(job, name).map(|set| set.members()[0].0.into())
        }
        (
            MPI_UNDEFINED
            | MPI_COMM_TYPE_HW_GUIDED
            | MPI_COMM_TYPE_HW_UNGUIDED
            | MPI_COMM_TYPE_RESOURCE_GUIDED,
            _,
        ) => None,
        _ => {
            return Err(error!(
                Arg,
                "split_type is {split_type}, which is no MPI_COMM_TYPE_ constant"
            ));
        }
    };
    let child = call.communicator(comm)?.clone().split(&mut call.guard, color, key.into())?;
    give_with(call, child, call.communicators.get(comm)?.errhandler, &hints, out)
}

fn from_groups(
    call: &mut Call,
    local: Handle,
    remote: Option<Group>,
    stringtag: Text,
    hints: Handle,
    handler: Handle,
    out: Pointer<i32>,
) -> Result {
    let (me, name, hints) =
        (call.lifecycle.running()?.rank, stringtag.read()?, info::optional(call, hints)?);
    ensure!(
        name.len() <= MPI_MAX_STRINGTAG_LEN as usize,
        Arg,
        "stringtag is longer than MPI_MAX_STRINGTAG_LEN"
    );
    let errhandler = errhandler::initial(call, handler, MPI_COMM_NULL)?;
    let group = call.groups.get(local)?.clone();
    if group.size() == 0 || remote.as_ref().is_some_and(|remote| remote.size() == 0) {
        return out.give(MPI_COMM_NULL);
    }
    ensure!(group.contains(me), Group, "the calling process is not in {}", local.name);
    ensure!(
        remote.as_ref().is_none_or(|remote| remote.intersection(&group).size() == 0),
        Group,
        "the two groups overlap"
    );
    let new = Communicator::from_groups(&mut call.guard, me, group, remote, &name);
    give_with(call, Some(new), errhandler, &hints, out)
}

pub fn comm_create_from_group(
    call: &mut Call,
    group: Handle,
    stringtag: Text,
    hints: Handle,
    handler: Handle,
    out: Pointer<i32>,
) -> Result {
    from_groups(call, group, None, stringtag, hints, handler, out)
}

/// Both sides know both groups, so the leaders have nothing to exchange.
pub fn intercomm_create_from_groups(
    call: &mut Call,
    local: Handle,
    _local_leader: i32,
    remote: Handle,
    _remote_leader: i32,
    stringtag: Text,
    hints: Handle,
    handler: Handle,
    out: Pointer<i32>,
) -> Result {
    from_groups(call, local, Some(call.groups.get(remote)?.clone()), stringtag, hints, handler, out)
}

pub fn intercomm_create(
    call: &mut Call,
    local_comm: Handle,
    local_leader: i32,
    peer_comm: Handle,
    remote_leader: i32,
    tag: i32,
    out: Pointer<i32>,
) -> Result {
    let local = call.intracommunicator(local_comm)?.clone();
    let leader = arguments::rank(local_leader, local.size(), "local_leader")?;
    let bridge = || {
        let bridge = call.communicator(peer_comm)?.clone();
        let peer = arguments::rank(remote_leader, bridge.peers().size(), "remote_leader")?;
        Ok((bridge, peer, arguments::tag(tag, "tag")?))
    };
    let bridge = (leader == local.rank()).then(bridge).transpose()?;
    let new = local.connect(&mut call.guard, leader, bridge)?;
    give_child(call, local_comm, Some(new), out)
}

pub fn intercomm_merge(call: &mut Call, comm: Handle, high: i32, out: Pointer<i32>) -> Result {
    communicator::remote(call, comm)?;
    let merged = call.communicator(comm)?.clone().merge(&mut call.guard, high != 0)?;
    give_child(call, comm, Some(merged), out)
}
