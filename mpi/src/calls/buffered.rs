//! Buffers for buffered sends. The log already holds every message, so a buffer is never written and
//! is always flushed.

use undying_runtime::{Result, ensure};

use super::request;
use crate::abi::BUFFER_AUTOMATIC;
use crate::arguments::{Address, Handle, Integer, Pointer, natural};
use crate::call::Call;

#[derive(Clone, Copy)]
pub struct Attachment {
    address: *mut u8,
    size: usize,
}

impl Attachment {
    fn is_automatic(self) -> bool {
        self.address.addr() as isize == BUFFER_AUTOMATIC
    }
}

/// Refuses a message that would not fit any buffer that could apply, as another MPI would.
pub(super) fn check_room(call: &Call, comm: Handle, bytes: usize) -> Result {
    let sessions = call.sessions.made().map(|session| session.send_buffer);
    let mut buffers = [call.communicators.get(comm)?.send_buffer, call.send_buffer]
        .into_iter()
        .chain(sessions)
        .flatten();
    let fits = buffers.any(|buffer| buffer.is_automatic() || buffer.size >= bytes);
    ensure!(fits, Buffer, "no attached buffer has room for the {bytes} bytes of buf");
    Ok(())
}

fn attach(slot: &mut Option<Attachment>, buffer: Address, size: i64) -> Result {
    ensure!(slot.is_none(), Buffer, "a buffer is already attached");
    let automatic = Attachment { address: buffer.raw, size: 0 };
    *slot = Some(if automatic.is_automatic() {
        automatic
    } else {
        Attachment { size: natural(size, "size")?, ..automatic }
    });
    Ok(())
}

fn detach(slot: &mut Option<Attachment>, address: Address, size: Integer) -> Result {
    address.pointer()?.set(slot.map_or(std::ptr::null_mut(), |buffer| buffer.address));
    size.give_if_defined(Some(slot.take().map_or(0, |buffer| buffer.size)))
}

pub fn buffer_attach(call: &mut Call, buffer: Address, size: i64) -> Result {
    attach(&mut call.send_buffer, buffer, size)
}

pub fn buffer_detach(call: &mut Call, address: Address, size: Integer) -> Result {
    detach(&mut call.send_buffer, address, size)
}

pub fn buffer_flush(_call: &mut Call) -> Result {
    Ok(())
}

pub fn buffer_iflush(call: &mut Call, out: Pointer<i32>) -> Result {
    request::give_finished(call, out)
}

pub fn comm_attach_buffer(call: &mut Call, comm: Handle, buffer: Address, size: i64) -> Result {
    attach(&mut call.communicators.get_mut(comm)?.send_buffer, buffer, size)
}

pub fn comm_detach_buffer(
    call: &mut Call,
    comm: Handle,
    address: Address,
    size: Integer,
) -> Result {
    detach(&mut call.communicators.get_mut(comm)?.send_buffer, address, size)
}

pub fn comm_flush_buffer(call: &mut Call, comm: Handle) -> Result {
    call.communicators.get(comm).map(drop)
}

pub fn comm_iflush_buffer(call: &mut Call, comm: Handle, out: Pointer<i32>) -> Result {
    comm_flush_buffer(call, comm)?;
    request::give_finished(call, out)
}

pub fn session_attach_buffer(
    call: &mut Call,
    session: Handle,
    buffer: Address,
    size: i64,
) -> Result {
    attach(&mut call.sessions.get_mut(session)?.send_buffer, buffer, size)
}

pub fn session_detach_buffer(
    call: &mut Call,
    session: Handle,
    address: Address,
    size: Integer,
) -> Result {
    detach(&mut call.sessions.get_mut(session)?.send_buffer, address, size)
}

pub fn session_flush_buffer(call: &mut Call, session: Handle) -> Result {
    call.sessions.get(session).map(drop)
}

pub fn session_iflush_buffer(call: &mut Call, session: Handle, out: Pointer<i32>) -> Result {
    session_flush_buffer(call, session)?;
    request::give_finished(call, out)
}
