//! C arguments, each carrying its name for error messages.
//!
//! Only entry points make the pointer types here, and they vouch that a pointer which is not null
//! has the extent that the MPI standard requires of that argument. The accessors rely on it.

mod buffer;
mod plain;
mod pointer;

pub use buffer::{Blocks, Buffer, Layout, describe};
pub use plain::Plain;
pub use pointer::{Address, Array, Integer, Integers, Pointer, Slice, Text};
use undying_protocol::Tag;
use undying_runtime::{Result, ensure, error};

use crate::abi::MAX_TAG;

#[derive(Clone, Copy, Debug)]
pub struct Handle {
    pub raw: i32,
    pub name: &'static str,
}

impl Handle {
    #[inline]
    pub fn new(raw: i32, name: &'static str) -> Handle {
        Handle { raw, name }
    }
}

/// Which of an operation's three functions was called, and where its request goes.
#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Nonblocking(Pointer<i32>),
    Persistent(Pointer<i32>),
}

#[inline]
pub fn count(value: impl Into<i64>, name: &str) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| error!(Count, "{name} is {value}, which is negative"))
}

/// Like [`count`], for arguments whose error class is `MPI_ERR_ARG`.
pub fn natural(value: impl Into<i64>, name: &str) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| error!(Arg, "{name} is {value}, which is negative"))
}

#[inline]
pub fn rank(value: i32, size: usize, name: &str) -> Result<usize> {
    ensure!(
        (value as usize) < size,
        Rank,
        "{name} is {value}, but the ranks are 0 to {}",
        size as i64 - 1
    );
    Ok(value as usize)
}

/// The entries of the array `name`, each a rank below `size`.
pub fn ranks(entries: impl Iterator<Item = i32>, size: usize, name: &str) -> Result<Vec<usize>> {
    let name = format!("an entry of {name}");
    entries.map(|entry| rank(entry, size, &name)).collect()
}

#[inline(always)]
pub fn valid_tag(value: i32) -> Option<Tag> {
    (0..=MAX_TAG).contains(&value).then_some(Tag(value))
}

#[inline]
pub fn tag(value: i32, name: &str) -> Result<Tag> {
    valid_tag(value)
        .ok_or_else(|| error!(Tag, "{name} is {value}, but the tags are 0 to {MAX_TAG}"))
}

pub fn callback<F>(function: Option<F>, name: &str) -> Result<F> {
    function.ok_or_else(|| pointer::null(name))
}
