//! Sends and receives.

use undying_protocol::Tag;
use undying_runtime::point::{Route, Selector, truncation};
use undying_runtime::request::{Owner, RequestId, Transfer};
use undying_runtime::{Communicator, Outcome, Result, Status};

use super::{buffered, request};
use crate::abi::*;
use crate::arguments::{self, Buffer, Form, Handle, Plain, Pointer};
use crate::call::Call;

/// `None` for `MPI_PROC_NULL`.
#[inline]
pub(super) fn peer(communicator: &Communicator, rank: i32, name: &str) -> Result<Option<usize>> {
    if rank == MPI_PROC_NULL {
        Ok(None)
    } else {
        arguments::rank(rank, communicator.peers().size(), name).map(Some)
    }
}

#[inline]
fn route(
    call: &Call,
    dest: i32,
    (tag, tag_name): (i32, &str),
    comm: Handle,
) -> Result<Option<Route>> {
    let communicator = call.communicator(comm)?;
    let tag = arguments::tag(tag, tag_name)?;
    Ok(peer(communicator, dest, "dest")?.map(|dest| Route::new(communicator, dest, tag)))
}

#[inline]
pub(super) fn selector(
    call: &Call,
    source: i32,
    (tag, tag_name): (i32, &str),
    comm: Handle,
) -> Result<Option<Selector>> {
    let communicator = call.communicator(comm)?;
    let tag: Option<Tag> =
        if tag == MPI_ANY_TAG { None } else { Some(arguments::tag(tag, tag_name)?) };
    Ok(match source {
        MPI_ANY_SOURCE => Some(Selector::new(communicator, None, tag)),
        _ => peer(communicator, source, "source")?
            .map(|source| Selector::new(communicator, Some(source), tag)),
    })
}

#[inline]
fn submit(call: &mut Call, transfer: Transfer, comm: Handle, form: Form) -> Result {
    match (form, transfer) {
        (Form::Nonblocking(out) | Form::Persistent(out), transfer) => {
            let persistent = matches!(form, Form::Persistent(_));
            request::give(
                out,
                RequestId::transfer(&mut call.guard, Owner(comm.raw), transfer, persistent),
            )
        }
        (Form::Blocking, Transfer::Send { route: Some(route), data, synchronous }) => {
            if synchronous {
                route.send_synchronously(&mut call.guard, &data);
            } else {
                route.send(&mut call.guard, &data);
            }
            Ok(())
        }
        (Form::Blocking, _) => Ok(()),
    }
}

#[inline]
fn sending(
    call: &Call,
    buf: Buffer,
    dest: i32,
    tag: (i32, &str),
    comm: Handle,
    synchronous: bool,
) -> Result<Transfer> {
    Ok(Transfer::Send { route: route(call, dest, tag, comm)?, data: buf.data(call)?, synchronous })
}

#[inline]
fn receiving(
    call: &Call,
    buf: Buffer,
    source: i32,
    tag: (i32, &str),
    comm: Handle,
) -> Result<Transfer> {
    Ok(Transfer::Receive { selector: selector(call, source, tag, comm)?, data: buf.data(call)? })
}

#[inline]
fn receive_now(call: &mut Call, transfer: Transfer, status: Pointer<RawStatus>) -> Result {
    let outcome: Outcome = match transfer {
        Transfer::Receive { selector: Some(selector), data } => {
            selector.receive(&mut call.guard, &data)
        }
        _ => Status::FROM_NO_PROCESS.into(),
    };
    status.report(outcome.status);
    outcome.result
}

#[inline(always)]
fn receive_plainly(
    call: &mut Call,
    plain: Plain,
    source: i32,
    tag: i32,
    status: Pointer<RawStatus>,
) -> Result {
    let size = plain.route.receive_into(&mut call.guard, plain.destination());
    status.report(Status { source, tag, bytes: size.min(plain.bytes), cancelled: false });
    truncation(size, plain.bytes)
}

#[inline(always)]
pub fn send(call: &mut Call, buf: Buffer, dest: i32, tag: i32, comm: Handle, form: Form) -> Result {
    if !matches!(form, Form::Persistent(_))
        && let Some(plain) = Plain::of(call, &buf, dest, tag, comm)
    {
        plain.send(&mut call.guard, matches!(form, Form::Nonblocking(_)));
        return match form {
            Form::Nonblocking(out) => request::give(
                out,
                RequestId::finished(&mut call.guard, Owner(comm.raw), Status::EMPTY),
            ),
            _ => Ok(()),
        };
    }
    submit(call, sending(call, buf, dest, (tag, "tag"), comm, false)?, comm, form)
}

pub fn ssend(
    call: &mut Call,
    buf: Buffer,
    dest: i32,
    tag: i32,
    comm: Handle,
    form: Form,
) -> Result {
    submit(call, sending(call, buf, dest, (tag, "tag"), comm, true)?, comm, form)
}

pub fn bsend(
    call: &mut Call,
    buf: Buffer,
    dest: i32,
    tag: i32,
    comm: Handle,
    form: Form,
) -> Result {
    // A persistent send needs its buffer only by the time that it starts.
    if dest != MPI_PROC_NULL && !matches!(form, Form::Persistent(_)) {
        buffered::check_room(call, comm, buf.data(call)?.bytes())?;
    }
    send(call, buf, dest, tag, comm, form)
}

#[inline(always)]
pub fn recv(
    call: &mut Call,
    buf: Buffer,
    source: i32,
    tag: i32,
    comm: Handle,
    status: Pointer<RawStatus>,
) -> Result {
    if let Some(plain) = Plain::of(call, &buf, source, tag, comm) {
        return receive_plainly(call, plain, source, tag, status);
    }
    receive_now(call, receiving(call, buf, source, (tag, "tag"), comm)?, status)
}

#[inline(always)]
pub fn irecv(
    call: &mut Call,
    buf: Buffer,
    source: i32,
    tag: i32,
    comm: Handle,
    out: Pointer<i32>,
) -> Result {
    if let Some(plain) = Plain::of(call, &buf, source, tag, comm) {
        let (owner, peers) = (Owner(comm.raw), call.communicator(comm)?.peers().clone());
        return request::give(
            out,
            RequestId::receive(&mut call.guard, owner, plain.route, peers, plain.destination()),
        );
    }
    submit(call, receiving(call, buf, source, (tag, "tag"), comm)?, comm, Form::Nonblocking(out))
}

pub fn recv_init(
    call: &mut Call,
    buf: Buffer,
    source: i32,
    tag: i32,
    comm: Handle,
    out: Pointer<i32>,
) -> Result {
    submit(call, receiving(call, buf, source, (tag, "tag"), comm)?, comm, Form::Persistent(out))
}

/// Checks both halves, sends, and returns the receive. The send is complete, so its buffer is free.
#[inline]
fn send_half(
    call: &mut Call,
    outgoing: (Buffer, i32, i32),
    incoming: (Buffer, i32, i32),
    comm: Handle,
) -> Result<Transfer> {
    let send = sending(call, outgoing.0, outgoing.1, (outgoing.2, "sendtag"), comm, false)?;
    let receive = receiving(call, incoming.0, incoming.1, (incoming.2, "recvtag"), comm)?;
    submit(call, send, comm, Form::Blocking)?;
    Ok(receive)
}

pub fn sendrecv(
    call: &mut Call,
    sendbuf: Buffer,
    dest: i32,
    sendtag: i32,
    recvbuf: Buffer,
    source: i32,
    recvtag: i32,
    comm: Handle,
    status: Pointer<RawStatus>,
) -> Result {
    if let Some(outgoing) = Plain::of(call, &sendbuf, dest, sendtag, comm)
        && let Some(incoming) = Plain::of(call, &recvbuf, source, recvtag, comm)
    {
        outgoing.send(&mut call.guard, false);
        return receive_plainly(call, incoming, source, recvtag, status);
    }
    let receive = send_half(call, (sendbuf, dest, sendtag), (recvbuf, source, recvtag), comm)?;
    receive_now(call, receive, status)
}

pub fn isendrecv(
    call: &mut Call,
    sendbuf: Buffer,
    dest: i32,
    sendtag: i32,
    recvbuf: Buffer,
    source: i32,
    recvtag: i32,
    comm: Handle,
    out: Pointer<i32>,
) -> Result {
    let receive = send_half(call, (sendbuf, dest, sendtag), (recvbuf, source, recvtag), comm)?;
    submit(call, receive, comm, Form::Nonblocking(out))
}

pub fn sendrecv_replace(
    call: &mut Call,
    buf: Buffer,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: Handle,
    status: Pointer<RawStatus>,
) -> Result {
    sendrecv(call, buf, dest, sendtag, buf, source, recvtag, comm, status)
}

pub fn isendrecv_replace(
    call: &mut Call,
    buf: Buffer,
    dest: i32,
    sendtag: i32,
    source: i32,
    recvtag: i32,
    comm: Handle,
    out: Pointer<i32>,
) -> Result {
    isendrecv(call, buf, dest, sendtag, buf, source, recvtag, comm, out)
}
