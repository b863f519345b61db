//! The collectives that move data without combining it.

use std::rc::Rc;

use undying_runtime::collective::{Collective, Items, Root, Task};
use undying_runtime::request::{Owner, RequestId};
use undying_runtime::topology::Neighborhood;
use undying_runtime::{Communicator, Result, ensure, error};

use super::request;
use crate::abi::{MPI_PROC_NULL, MPI_ROOT};
use crate::arguments::{Address, Buffer, Form, Handle, Layout};
use crate::call::Call;

#[inline(always)]
pub(super) fn submit(call: &mut Call, task: Task, form: Form) -> Result {
    match form {
        Form::Blocking => task.run(&mut call.guard),
        Form::Nonblocking(out) | Form::Persistent(out) => {
            let persistent = matches!(form, Form::Persistent(_));
            request::give(
                out,
                RequestId::collective(&mut call.guard, Owner(call.owner), task, persistent)?,
            )
        }
    }
}

#[inline(always)]
fn transfer(
    call: &mut Call,
    communicator: &Rc<Communicator>,
    collective: Collective,
    input: Items,
    output: Items,
    form: Form,
) -> Result {
    submit(call, Task { communicator, collective, input, output, operation: None }, form)
}

#[inline]
pub(super) fn root(communicator: &Communicator, root: i32) -> Result<Root> {
    let (inter, size) = (communicator.remote_group().is_some(), communicator.peers().size());
    match root {
        MPI_ROOT if inter => Ok(Root::Here),
        MPI_PROC_NULL if inter => Ok(Root::Teammate),
        _ if root as usize >= size => {
            Err(error!(Root, "root is {root}, but the ranks are 0 to {}", size - 1))
        }
        _ => Ok(communicator.root(root as usize)),
    }
}

#[inline]
pub(super) fn is_in_place(communicator: &Communicator, address: Address) -> Result<bool> {
    let allowed = !address.is_in_place() || communicator.remote_group().is_none();
    ensure!(allowed, Buffer, "{} cannot be MPI_IN_PLACE on an intercommunicator", address.name);
    Ok(address.is_in_place())
}

/// This rank's own block: in `single`, or, in place, in `all`.
#[inline(always)]
fn own_block(
    call: &Call,
    communicator: &Communicator,
    single: Buffer,
    all: &Items,
) -> Result<Items> {
    let in_place = is_in_place(communicator, single.address)?;
    Ok(Items::block(if in_place { all.span(communicator.rank(), 1) } else { single.data(call)? }))
}

/// For a gather or a scatter: this rank's single block, and the root's block for every rank.
#[inline(always)]
fn rooted(
    call: &Call,
    communicator: &Communicator,
    root: Root,
    single: Buffer,
    all: impl Layout,
) -> Result<(Items, Items)> {
    Ok(match root {
        Root::Teammate => (Items::Absent, Items::Absent),
        Root::Peer(_) => (Items::block(single.data(call)?), Items::Absent),
        Root::Here => {
            let all = all.items(call, communicator.peers().size())?;
            let contributes = communicator.remote_group().is_none();
            (
                if contributes {
                    own_block(call, communicator, single, &all)?
                } else {
                    Items::Absent
                },
                all,
            )
        }
    })
}

pub fn barrier(call: &mut Call, comm: Handle, form: Form) -> Result {
    let communicator = call.communicator(comm)?.clone();
    transfer(call, &communicator, Collective::Barrier, Items::Absent, Items::Absent, form)
}

pub fn bcast(call: &mut Call, buffer: Buffer, rank: i32, comm: Handle, form: Form) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let root = root(&communicator, rank)?;
    let data =
        if root == Root::Teammate { Items::Absent } else { Items::block(buffer.data(call)?) };
    transfer(call, &communicator, Collective::Bcast { root }, Items::Absent, data, form)
}

pub fn gather(
    call: &mut Call,
    send: Buffer,
    receive: impl Layout,
    rank: i32,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let root = root(&communicator, rank)?;
    let (input, output) = rooted(call, &communicator, root, send, receive)?;
    transfer(call, &communicator, Collective::Gather { root }, input, output, form)
}

pub fn scatter(
    call: &mut Call,
    send: impl Layout,
    receive: Buffer,
    rank: i32,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let root = root(&communicator, rank)?;
    let (output, input) = rooted(call, &communicator, root, receive, send)?;
    transfer(call, &communicator, Collective::Scatter { root }, input, output, form)
}

pub fn allgather(
    call: &mut Call,
    send: Buffer,
    receive: impl Layout,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let output = receive.items(call, communicator.peers().size())?;
    let input = own_block(call, &communicator, send, &output)?;
    let uniform = matches!(output, Items::Uniform { .. });
    transfer(call, &communicator, Collective::Allgather { uniform }, input, output, form)
}

pub fn alltoall(
    call: &mut Call,
    send: impl Layout,
    receive: impl Layout,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let blocks = communicator.peers().size();
    let output = receive.items(call, blocks)?;
    let input = if is_in_place(&communicator, send.address())? {
        output.clone()
    } else {
        send.items(call, blocks)?
    };
    transfer(call, &communicator, Collective::Alltoall, input, output, form)
}

fn neighborhood(communicator: &Communicator) -> Result<&Neighborhood> {
    communicator.neighborhood().ok_or_else(|| error!(Topology, "comm has no topology"))
}

pub fn neighbor_allgather(
    call: &mut Call,
    send: Buffer,
    receive: impl Layout,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let Neighborhood { sources, destinations, incoming_blocks, .. } = neighborhood(&communicator)?;
    let input =
        if destinations.is_empty() { Items::Absent } else { Items::block(send.data(call)?) };
    let output = receive.items(call, *incoming_blocks)?;
    transfer(
        call,
        &communicator,
        Collective::NeighborAllgather { sources, destinations },
        input,
        output,
        form,
    )
}

pub fn neighbor_alltoall(
    call: &mut Call,
    send: impl Layout,
    receive: impl Layout,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let Neighborhood { sources, destinations, incoming_blocks, outgoing_blocks } =
        neighborhood(&communicator)?;
    let (input, output) =
        (send.items(call, *outgoing_blocks)?, receive.items(call, *incoming_blocks)?);
    transfer(
        call,
        &communicator,
        Collective::NeighborAlltoall { sources, destinations },
        input,
        output,
        form,
    )
}
