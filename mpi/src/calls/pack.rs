//! Packing into the program's own buffers, natively and as `external32`.

use std::slice;

use undying_protocol::{Buffer as _, Payload as _};
use undying_runtime::{Result, ensure};

use crate::arguments::{Address, Buffer, Handle, Integer, Text, count, natural};
use crate::call::Call;

/// Claims `len` bytes of the packed buffer at `position`, and moves the position past them.
fn claim(packed: Address, size: i64, position: Integer, len: usize) -> Result<*mut u8> {
    let (name, size, start) = (
        packed.name,
        natural(size, "the packed buffer's size")?,
        natural(position.get(), "position")?,
    );
    if len == 0 {
        return Ok(std::ptr::dangling_mut());
    }
    ensure!(!packed.raw.is_null(), Buffer, "{name} is a null pointer");
    ensure!(
        start + len <= size,
        Truncate,
        "{len} bytes at position {start} overrun the {size} of {name}"
    );
    position.give((start + len) as i64)?;
    Ok(packed.raw.wrapping_add(start))
}

fn with_output(
    packed: Address,
    size: i64,
    position: Integer,
    len: usize,
    fill: impl FnOnce(&mut [u8]),
) -> Result {
    // SAFETY: the entry point vouched for `size` writable bytes, and the claim lies within them.
    fill(unsafe { slice::from_raw_parts_mut(claim(packed, size, position, len)?, len) });
    Ok(())
}

fn with_input(
    packed: Address,
    size: i64,
    position: Integer,
    len: usize,
    drain: impl FnOnce(&[u8]),
) -> Result {
    // SAFETY: the entry point vouched for `size` readable bytes, and the claim lies within them.
    drain(unsafe { slice::from_raw_parts(claim(packed, size, position, len)?, len) });
    Ok(())
}

fn check_representation(datarep: Text) -> Result {
    let name = datarep.read()?;
    ensure!(
        name == b"external32",
        UnsupportedDatarep,
        "datarep is \"{}\", not \"external32\"",
        name.escape_ascii()
    );
    Ok(())
}

fn give_size(incount: i64, each: usize, size: Integer) -> Result {
    size.give_if_defined(
        count(incount, "incount")?.checked_mul(each).filter(|&bytes| bytes <= i64::MAX as usize),
    )
}

pub fn pack(
    call: &mut Call,
    input: Buffer,
    packed: Address,
    size: i64,
    position: Integer,
    comm: Handle,
) -> Result {
    call.communicator(comm)?;
    let data = input.data(call)?;
    with_output(packed, size, position, data.bytes(), |bytes| data.read(0, bytes))
}

pub fn unpack(
    call: &mut Call,
    packed: Address,
    size: i64,
    position: Integer,
    output: Buffer,
    comm: Handle,
) -> Result {
    call.communicator(comm)?;
    let mut data = output.data(call)?;
    with_input(packed, size, position, data.bytes(), |bytes| data.write(0, bytes))
}

pub fn pack_size(
    call: &mut Call,
    incount: i64,
    datatype: Handle,
    comm: Handle,
    size: Integer,
) -> Result {
    call.communicator(comm)?;
    give_size(incount, call.layout(datatype)?.size(), size)
}

pub fn pack_external(
    call: &mut Call,
    datarep: Text,
    input: Buffer,
    packed: Address,
    size: i64,
    position: Integer,
) -> Result {
    check_representation(datarep)?;
    let data = input.data(call)?;
    with_output(packed, size, position, data.external_bytes(), |bytes| data.pack_external(bytes))
}

pub fn unpack_external(
    call: &mut Call,
    datarep: Text,
    packed: Address,
    size: i64,
    position: Integer,
    output: Buffer,
) -> Result {
    check_representation(datarep)?;
    let mut data = output.data(call)?;
    with_input(packed, size, position, data.external_bytes(), |bytes| data.unpack_external(bytes))
}

pub fn pack_external_size(
    call: &mut Call,
    datarep: Text,
    incount: i64,
    datatype: Handle,
    size: Integer,
) -> Result {
    check_representation(datarep)?;
    give_size(incount, call.layout(datatype)?.external_size(), size)
}
