//! Bracketed iterations, and streams.

use undying_runtime::channel::{Routing, Shape, Sort};

use super::{Message, body, create, drain, free, give, id};
use crate::arguments::{self, Array, Pointer};
use crate::extension::{Failure, run};

fn routing(code: i32) -> Result<Routing, Failure> {
    let routing = [Routing::Auto, Routing::Direct, Routing::Mesh].get(code as usize).copied();
    routing.ok_or_else(|| {
        Failure::argument(format!("routing is {code}, which is no UNDYING_ROUTE_ constant"))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_brackets_create(comm: i32, route: i32, brackets: *mut i32) -> i32 {
    // SAFETY: the program vouches for it.
    run("undying_brackets_create", |call| unsafe {
        create(call, comm, Shape::Brackets(routing(route)?), None, brackets)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_brackets_begin(brackets: i32, iteration: *mut u64) -> i32 {
    run("undying_brackets_begin", |call| {
        // SAFETY: the program vouches for it.
        let iteration = unsafe { Pointer::new(iteration, "iteration") }?;
        iteration.set(call.guard.channels()?.0.begin(id(brackets))?);
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_brackets_send(
    brackets: i32,
    iteration: u64,
    dest: i32,
    data: *const u8,
    bytes: usize,
) -> i32 {
    run("undying_brackets_send", |call| {
        // SAFETY: the program vouches for it.
        let (to, body) = (arguments::natural(dest, "dest")?, unsafe { body(data, bytes) }?);
        let (channels, endpoint) = call.guard.channels()?;
        channels.send_in(endpoint, id(brackets), iteration, to, body)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_brackets_seal(brackets: i32, iteration: u64) -> i32 {
    run("undying_brackets_seal", |call| {
        let (channels, endpoint) = call.guard.channels()?;
        channels.seal(endpoint, id(brackets), iteration)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_brackets_end(brackets: i32, iteration: u64) -> i32 {
    run("undying_brackets_end", |call| {
        Ok(call.guard.end_iteration(id(brackets), iteration).map(|()| 0)?)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_brackets_read(
    brackets: i32,
    iteration: u64,
    messages: *mut Message,
    room: i32,
) -> i32 {
    run("undying_brackets_read", |call| {
        if room < 1 {
            return Err(Failure::argument(format!("room is {room}; it must be at least 1")));
        }
        // SAFETY: the program vouches for it.
        let messages = unsafe { Array::new(messages, "messages") }.first(room as usize)?;
        let channels = call.guard.channels()?.0;
        let parcels = channels.delivered(id(brackets), iteration)?;
        let mut count = 0;
        while count < messages.len()
            && let Some((source, body)) = parcels.read()
        {
            messages.at(count).set(Message::new(source, body));
            count += 1;
        }
        if count == 0 {
            channels.take_delivered(id(brackets), iteration)?;
        }
        Ok(count as i32)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_brackets_free(brackets: *mut i32) -> i32 {
    // SAFETY: the program vouches for it.
    unsafe { free("undying_brackets_free", Sort::Brackets, brackets) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_stream_create(comm: i32, route: i32, stream: *mut i32) -> i32 {
    // SAFETY: the program vouches for it.
    run("undying_stream_create", |call| unsafe {
        create(call, comm, Shape::Stream(routing(route)?), None, stream)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_stream_send(
    stream: i32,
    dest: i32,
    data: *const u8,
    bytes: usize,
) -> i32 {
    run("undying_stream_send", |call| {
        // SAFETY: the program vouches for it.
        let (to, body) = (arguments::natural(dest, "dest")?, unsafe { body(data, bytes) }?);
        let (channels, endpoint) = call.guard.channels()?;
        channels.stream(endpoint, id(stream), to, body)?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_stream_flush(stream: i32) -> i32 {
    run("undying_stream_flush", |call| {
        let (channels, endpoint) = call.guard.channels()?;
        channels.flush(endpoint, id(stream))?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_stream_receive(stream: i32, wait: i32, out: *mut Message) -> i32 {
    run("undying_stream_receive", |call| {
        // SAFETY: the program vouches for it.
        let out = unsafe { Pointer::new(out, "message") }?;
        let parcel = call.guard.streamed(id(stream), wait != 0)?.read();
        Ok(give(out, parcel.map(|(source, body)| Message::new(source, body))))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn undying_stream_drain(stream: i32) -> i32 {
    drain("undying_stream_drain", Sort::Stream, stream)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn undying_stream_free(stream: *mut i32) -> i32 {
    // SAFETY: the program vouches for it.
    unsafe { free("undying_stream_free", Sort::Stream, stream) }
}
