//! Messages on a plain stream of bytes, each after its length.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_protocol::control::{self, MAX_ENCODED};

/// Differs between any two builds that may not understand each other.
pub fn edition() -> io::Result<(String, u64)> {
    Ok((env!("CARGO_PKG_VERSION").into(), std::fs::metadata("/proc/self/exe")?.len()))
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = control::encode(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u32).to_le_bytes()[..], &body].concat())
}

pub fn write(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    to.write_all(&encode(message)?).and_then(|()| to.flush())
}

/// Reads no byte too many.
pub fn read<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let (mut length, mut body) = ([0; 4], Vec::new());
    from.read_exact(&mut length)?;
    from.take(MAX_ENCODED.min(u32::from_le_bytes(length).into())).read_to_end(&mut body)?;
    control::decode(&body).map_err(io::Error::other)
}
