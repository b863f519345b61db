//! The process management interface, by which another MPI's ranks find one another.
//!
//! A [`Server`] is one job's process group. It does no I/O: bytes go in through `handle_input`,
//! and come out of `poll_output`.

#![forbid(unsafe_code)]

mod group;
mod mapping;
mod message;
mod server;
mod space;
#[cfg(test)]
mod tests;

pub use group::{Process, Stage};
pub use message::Violation;
pub use server::{Connection, Output, Server};

/// The longest name of a job, key and value, each with C's closing zero.
const MAX_NAME: usize = 256;
const MAX_KEY: usize = 64;
const MAX_VALUE: usize = 1024;
