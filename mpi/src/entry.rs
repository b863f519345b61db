//! The exported functions. Their `unsafe` rests on one contract: the caller's arguments are what the
//! MPI standard requires.

#![allow(non_snake_case, unused_variables, unused_unsafe)]
#![allow(
    clippy::useless_conversion,
    clippy::undocumented_unsafe_blocks,
    clippy::too_many_arguments
)]

use crate::abi::RawStatus;
use crate::arguments::{Address, Array, Blocks, Buffer, Form, Handle, Pointer, Text};
use crate::call::{Call, NO_OWNER, unsupported};
use crate::{callback, calls};

include!(concat!(env!("OUT_DIR"), "/entry_points.rs"));
