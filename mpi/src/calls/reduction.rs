//! The collectives that combine data.

use std::rc::Rc;

use undying_runtime::collective::{Collective, Items, Root, Task};
use undying_runtime::{Communicator, Data, Result};

use super::collective::{is_in_place, root, submit};
use super::operation;
use crate::arguments::{Address, Buffer, Form, Handle, Integers, count};
use crate::call::Call;

/// This rank's vector: at `send`, or, in place, at the address of `receive`.
#[inline(always)]
fn contribution(
    call: &Call,
    communicator: &Communicator,
    send: Address,
    receive: Buffer,
) -> Result<Data> {
    if is_in_place(communicator, send)? { receive } else { receive.at(send) }.data(call)
}

#[inline(always)]
fn combine(
    call: &mut Call,
    communicator: &Rc<Communicator>,
    collective: Collective,
    (input, output): (Data, Option<Data>),
    (op, datatype): (Handle, Handle),
    form: Form,
) -> Result {
    let operation = Some(operation::bind(call, op, datatype)?);
    let output = output.map_or(Items::Absent, Items::elements);
    submit(
        call,
        Task { communicator, collective, input: Items::elements(input), output, operation },
        form,
    )
}

pub fn reduce(
    call: &mut Call,
    send: Address,
    receive: Buffer,
    op: Handle,
    rank: i32,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let root = root(&communicator, rank)?;
    let (input, output) = match root {
        Root::Teammate => {
            let (collective, (input, output)) =
                (Collective::Reduce { root, len: 0 }, Default::default());
            return submit(
                call,
                Task { communicator: &communicator, collective, input, output, operation: None },
                form,
            );
        }
        Root::Peer(_) => (receive.at(send).data(call)?, None),
        // The root of an intercommunicator contributes nothing: its input only shapes the scratch.
        Root::Here if communicator.remote_group().is_some() => {
            (receive.data(call)?, Some(receive.data(call)?))
        }
        Root::Here => {
            (contribution(call, &communicator, send, receive)?, Some(receive.data(call)?))
        }
    };
    let collective = Collective::Reduce { root, len: input.count() };
    combine(call, &communicator, collective, (input, output), (op, receive.datatype), form)
}

pub fn allreduce(
    call: &mut Call,
    send: Address,
    receive: Buffer,
    op: Handle,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let (input, output) = (contribution(call, &communicator, send, receive)?, receive.data(call)?);
    let collective = Collective::Allreduce { len: input.count() };
    combine(call, &communicator, collective, (input, Some(output)), (op, receive.datatype), form)
}

/// A scan, which leaves this rank out if `is_exclusive`. Then rank 0 gets no result.
fn prefix(
    call: &mut Call,
    (send, receive): (Address, Buffer),
    op: Handle,
    comm: Handle,
    form: Form,
    is_exclusive: bool,
) -> Result {
    let communicator = call.intracommunicator(comm)?.clone();
    let input = contribution(call, &communicator, send, receive)?;
    let has_result = !is_exclusive || communicator.rank() > 0;
    let (len, output) = (input.count(), has_result.then(|| receive.data(call)).transpose()?);
    let collective =
        if is_exclusive { Collective::Exscan { len } } else { Collective::Scan { len } };
    combine(call, &communicator, collective, (input, output), (op, receive.datatype), form)
}

pub fn scan(
    call: &mut Call,
    send: Address,
    receive: Buffer,
    op: Handle,
    comm: Handle,
    form: Form,
) -> Result {
    prefix(call, (send, receive), op, comm, form, false)
}

pub fn exscan(
    call: &mut Call,
    send: Address,
    receive: Buffer,
    op: Handle,
    comm: Handle,
    form: Form,
) -> Result {
    prefix(call, (send, receive), op, comm, form, true)
}

fn deal(
    call: &mut Call,
    send: Address,
    receive: Buffer,
    lens: &[usize],
    op: Handle,
    comm: Handle,
    form: Form,
) -> Result {
    let communicator = call.communicator(comm)?.clone();
    let total = lens.iter().fold(0i64, |total, &len| total.saturating_add(len as i64));
    let input = contribution(call, &communicator, send, Buffer { count: total, ..receive })?;
    let output = Buffer { count: lens[communicator.rank()] as i64, ..receive }.data(call)?;
    combine(
        call,
        &communicator,
        Collective::ReduceScatter { lens },
        (input, Some(output)),
        (op, receive.datatype),
        form,
    )
}

pub fn reduce_scatter(
    call: &mut Call,
    send: Address,
    receive: Address,
    counts: Integers,
    datatype: Handle,
    op: Handle,
    comm: Handle,
    form: Form,
) -> Result {
    let lens: Vec<_> = (0..call.communicator(comm)?.size())
        .map(|rank| counts.count(rank))
        .collect::<Result<_>>()?;
    deal(
        call,
        send,
        Buffer { address: receive, count: 0, count_name: counts.name(), datatype },
        &lens,
        op,
        comm,
        form,
    )
}

pub fn reduce_scatter_block(
    call: &mut Call,
    send: Address,
    receive: Buffer,
    op: Handle,
    comm: Handle,
    form: Form,
) -> Result {
    let lens = vec![count(receive.count, receive.count_name)?; call.communicator(comm)?.size()];
    deal(call, send, receive, &lens, op, comm, form)
}

pub fn reduce_local(call: &mut Call, input: Address, inout: Buffer, op: Handle) -> Result {
    let (left, right) = (inout.at(input).data(call)?, inout.data(call)?);
    operation::bind(call, op, inout.datatype)?.combine(&mut call.guard, &left, &right);
    Ok(())
}
