//! Probes, and receiving the messages that they have matched.

use undying_runtime::request::{Owner, RequestId};
use undying_runtime::{Result, Status};

use super::point::selector;
use super::request;
use crate::abi::{MPI_MESSAGE_NO_PROC, MPI_MESSAGE_NULL, RawStatus};
use crate::arguments::{Buffer, Handle, Pointer};
use crate::call::Call;

/// Says whether there is a message, and sets it aside if there is a place for its handle.
fn look(
    call: &mut Call,
    source: i32,
    tag: i32,
    comm: Handle,
    blocking: bool,
    message: Option<Pointer<i32>>,
    status: Pointer<RawStatus>,
) -> Result<bool> {
    let found = match (selector(call, source, (tag, "tag"), comm)?, message) {
        (None, _) => Some((MPI_MESSAGE_NO_PROC, Status::FROM_NO_PROCESS)),
        (Some(selector), None) => {
            selector.probe(&mut call.guard, blocking).map(|found| (MPI_MESSAGE_NULL, found))
        }
        (Some(selector), Some(_)) => {
            let claimed = selector.claim(&mut call.guard, blocking);
            claimed.map(|(claimed, found)| (call.messages.insert((claimed, comm.raw)), found))
        }
    };
    if let Some(message) = message {
        message.set(found.map_or(MPI_MESSAGE_NULL, |(handle, _)| handle));
    }
    Ok(found.inspect(|&(_, found)| status.report(found)).is_some())
}

pub fn probe(
    call: &mut Call,
    source: i32,
    tag: i32,
    comm: Handle,
    status: Pointer<RawStatus>,
) -> Result {
    look(call, source, tag, comm, true, None, status).map(drop)
}

pub fn iprobe(
    call: &mut Call,
    source: i32,
    tag: i32,
    comm: Handle,
    flag: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    flag.give(look(call, source, tag, comm, false, None, status)?.into())
}

pub fn mprobe(
    call: &mut Call,
    source: i32,
    tag: i32,
    comm: Handle,
    message: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    look(call, source, tag, comm, true, Some(message), status).map(drop)
}

pub fn improbe(
    call: &mut Call,
    source: i32,
    tag: i32,
    comm: Handle,
    flag: Pointer<i32>,
    message: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    flag.give(look(call, source, tag, comm, false, Some(message), status)?.into())
}

fn post_matched(call: &mut Call, buf: Buffer, message: Pointer<i32>) -> Result<RequestId> {
    let id = if message.get() == MPI_MESSAGE_NO_PROC {
        RequestId::finished(&mut call.guard, Owner(call.owner), Status::FROM_NO_PROCESS)
    } else {
        call.owner = call.messages.get(message.handle())?.1;
        let data = buf.data(call)?;
        let (claimed, comm) = call.messages.remove(message.handle())?;
        RequestId::matched(&mut call.guard, Owner(comm), claimed, &data)
    };
    message.set(MPI_MESSAGE_NULL);
    Ok(id)
}

pub fn mrecv(
    call: &mut Call,
    buf: Buffer,
    message: Pointer<i32>,
    status: Pointer<RawStatus>,
) -> Result {
    let (outcome, _) = post_matched(call, buf, message)?.wait(&mut call.guard);
    status.report(outcome.status);
    outcome.result
}

pub fn imrecv(call: &mut Call, buf: Buffer, message: Pointer<i32>, out: Pointer<i32>) -> Result {
    request::give(out, post_matched(call, buf, message)?)
}
