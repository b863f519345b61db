//! Partitioned communication.

use undying_runtime::point::{Route, Selector};
use undying_runtime::request::{Owner, RequestId, Transfer};
use undying_runtime::{Communicator, Data, Result};

use super::{point, request};
use crate::abi::MPI_REQUEST_NULL;
use crate::arguments::{self, Address, Array, Handle, Pointer, count, describe, natural};
use crate::call::Call;

fn init(
    call: &mut Call,
    (buf, partitions, each, datatype): (Address, i32, i64, Handle),
    comm: Handle,
    out: Pointer<i32>,
    transfer: impl FnOnce(&Communicator, Data) -> Result<Transfer>,
) -> Result {
    let partitions = natural(partitions, "partitions")?;
    let data = describe(
        buf,
        0,
        partitions.saturating_mul(count(each, "count")?),
        call.committed(datatype)?,
    )?;
    let transfer = transfer(call.communicator(comm)?, data)?;
    request::give(
        out,
        RequestId::partitioned(&mut call.guard, Owner(comm.raw), transfer, partitions),
    )
}

pub fn psend_init(
    call: &mut Call,
    buf: Address,
    partitions: i32,
    count: i64,
    datatype: Handle,
    dest: i32,
    tag: i32,
    comm: Handle,
    _info: Handle,
    out: Pointer<i32>,
) -> Result {
    let tag = arguments::tag(tag, "tag")?;
    init(call, (buf, partitions, count, datatype), comm, out, |communicator, data| {
        let route = point::peer(communicator, dest, "dest")?
            .map(|dest| Route::partitioned(communicator, dest, tag));
        Ok(Transfer::Send { route, data, synchronous: false })
    })
}

pub fn precv_init(
    call: &mut Call,
    buf: Address,
    partitions: i32,
    count: i64,
    datatype: Handle,
    source: i32,
    tag: i32,
    comm: Handle,
    _info: Handle,
    out: Pointer<i32>,
) -> Result {
    let tag = arguments::tag(tag, "tag")?;
    init(call, (buf, partitions, count, datatype), comm, out, |communicator, data| {
        let source = point::peer(communicator, source, "source")?;
        Ok(Transfer::Receive {
            selector: source.map(|source| Selector::partitioned(communicator, source, tag)),
            data,
        })
    })
}

fn mark_ready(
    call: &mut Call,
    handle: Handle,
    mut partitions: impl Iterator<Item = i32>,
) -> Result {
    let id = request::find(call, handle)?;
    partitions.try_for_each(|partition| id.mark_ready(&mut call.guard, partition.into()))
}

pub fn pready(call: &mut Call, partition: i32, request: Handle) -> Result {
    mark_ready(call, request, partition..=partition)
}

pub fn pready_range(call: &mut Call, low: i32, high: i32, request: Handle) -> Result {
    mark_ready(call, request, low..=high)
}

pub fn pready_list(
    call: &mut Call,
    length: i32,
    partitions: Array<i32>,
    request: Handle,
) -> Result {
    mark_ready(call, request, partitions.first(count(length, "length")?)?.iter())
}

pub fn parrived(call: &mut Call, handle: Handle, partition: i32, flag: Pointer<i32>) -> Result {
    let arrived = handle.raw == MPI_REQUEST_NULL
        || request::find(call, handle)?.has_arrived(&mut call.guard, partition.into())?;
    flag.give(arrived.into())
}
