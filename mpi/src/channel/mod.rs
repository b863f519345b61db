//! The engines, brackets and streams of `undying.h`.
//!
//! Every function here is `unsafe` for one reason: a pointer that is not null must have the extent
//! that the header gives it.

#![allow(clippy::missing_safety_doc)]

mod aggregation;
mod engine;

use std::rc::Rc;

use undying_runtime::channel::{ChannelId, Shape, Sort};
use undying_runtime::session::Voter;

use crate::arguments::{Handle, Pointer};
use crate::call::Call;
use crate::extension::{Failure, run};

/// `undying_message`
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Message {
    source: i32,
    data: *const u8,
    bytes: usize,
}

impl Message {
    #[inline]
    fn new(source: usize, body: &[u8]) -> Message {
        let data = if body.is_empty() { std::ptr::null() } else { body.as_ptr() };
        Message { source: source as i32, data, bytes: body.len() }
    }
}

/// Gives the program a message if there is one, and says how many that was.
#[inline]
fn give(out: Pointer<Message>, message: Option<Message>) -> i32 {
    message.map(|message| out.set(message)).is_some().into()
}

fn id(handle: i32) -> ChannelId {
    ChannelId(handle as u32)
}

#[inline]
unsafe fn body<'b>(data: *const u8, bytes: usize) -> Result<&'b [u8], Failure> {
    match bytes {
        0 => Ok(&[]),
        _ if data.is_null() => Err(Failure::argument("data is a null pointer")),
        _ if bytes > isize::MAX as usize => Err(Failure::argument("bytes is more than 2^63")),
        // SAFETY: the program vouches for the memory.
        _ => Ok(unsafe { std::slice::from_raw_parts(data, bytes) }),
    }
}

unsafe fn create(
    call: &mut Call,
    comm: i32,
    shape: Shape,
    voter: Option<Rc<dyn Voter>>,
    handle: *mut i32,
) -> Result<i32, Failure> {
    // SAFETY: the program vouches for it.
    let handle = unsafe { Pointer::new(handle, "the place for the handle") }?;
    let communicator = call.communicator(Handle::new(comm, "comm"))?.clone();
    handle.set(call.guard.open_channel(&communicator, shape, voter)?.0 as i32);
    Ok(0)
}

fn drain(function: &'static str, sort: Sort, handle: i32) -> i32 {
    run(function, |call| Ok(call.guard.drain(id(handle), sort).map(|()| 0)?))
}

unsafe fn free(function: &'static str, sort: Sort, handle: *mut i32) -> i32 {
    run(function, |call| {
        // SAFETY: the program vouches for it.
        let handle = unsafe { Pointer::new(handle, "the handle's address") }?;
        call.guard.free_channel(id(handle.get()), sort)?;
        handle.set(0);
        Ok(0)
    })
}
