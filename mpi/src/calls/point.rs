//! Sends, receives and probes.

use undying_protocol::Tag;
use undying_runtime::point::{Route, Selector, truncation};
use undying_runtime::request::{Owner, RequestId, Transfer};
use undying_runtime::session::Destination;
use undying_runtime::{Communicator, Outcome, Result, Status};

use super::{buffered, request};
use crate::abi::*;
use crate::arguments::{self, Buffer, Form, Handle, Pointer};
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
fn selector(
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

/// The route to `peer`, if that and the tag are ordinary and valid. Unlike [`route`] it builds no
/// error, and a debug build checks that the two agree.
#[inline(always)]
fn plain_route(call: &Call, peer: i32, tag: i32, comm: Handle) -> Option<Route> {
    let communicator = &call.communicators.find(comm.raw)?.communicator;
    let peer = usize::try_from(peer).ok().filter(|&peer| peer < communicator.peers().size())?;
    let plain = (0..=MAX_TAG).contains(&tag).then(|| Route::new(communicator, peer, Tag(tag)))?;
    debug_assert_eq!(route(call, peer as i32, (tag, "tag"), comm), Ok(Some(plain)));
    Some(plain)
}

#[inline(always)]
pub fn send(call: &mut Call, buf: Buffer, dest: i32, tag: i32, comm: Handle, form: Form) -> Result {
    if !matches!(form, Form::Persistent(_))
        && let Some((size, element)) = buf.plain(call)
        && let Some(route) = plain_route(call, dest, tag, comm)
    {
        // SAFETY: the entry point vouched for the buffer.
        let bytes = unsafe { std::slice::from_raw_parts(buf.address.raw, size) };
        let may_hold = matches!(form, Form::Nonblocking(_));
        call.guard.holding_if(may_hold, |guard| route.send_bytes(guard, bytes, element));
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
    if let Some((capacity, _)) = buf.plain(call)
        && let Some(route) = plain_route(call, source, tag, comm)
    {
        // SAFETY: the entry point vouched for the buffer.
        let destination = unsafe { Destination::contiguous(buf.address.raw, capacity) };
        let size = route.receive_into(&mut call.guard, destination);
        status.report(Status { source, tag, bytes: size.min(capacity), cancelled: false });
        return truncation(size, capacity);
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
    if let Some((capacity, _)) = buf.plain(call)
        && let Some(route) = plain_route(call, source, tag, comm)
    {
        let (owner, peers) = (Owner(comm.raw), call.communicator(comm)?.peers().clone());
        // SAFETY: the entry point vouched for the buffer, and the standard makes the program keep it.
        let destination = unsafe { Destination::contiguous(buf.address.raw, capacity) };
        return request::give(
            out,
            RequestId::receive(&mut call.guard, owner, route, peers, destination),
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
    let is_plain =
        |buf: Buffer, peer, tag| buf.plain(call).and(plain_route(call, peer, tag, comm)).is_some();
    if is_plain(sendbuf, dest, sendtag) && is_plain(recvbuf, source, recvtag) {
        send(call, sendbuf, dest, sendtag, comm, Form::Blocking)?;
        return recv(call, recvbuf, source, recvtag, comm, status);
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
