//! Programs that run on Undying's Rust API. None of them knows that it can be killed.
//!
//! Each checks its own result, and prints nothing that depends on timing.

#![forbid(unsafe_code)]

pub mod brackets;
pub mod cg;
pub mod farm;
pub mod heat;
pub mod rootless;
pub mod sections;
pub mod vote;

use std::ops::Range;

use undying::{Communicator, World};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

pub struct Example {
    pub title: &'static str,
    pub run: fn(&World) -> Result,
    /// On four ranks, each sends at least this many messages.
    pub messages: u64,
}

fn check(holds: bool, claim: &str) -> Result {
    if holds { Ok(()) } else { Err(format!("it is not true that {claim}").into()) }
}

/// This rank's part of `count` things.
fn share(count: usize, ranks: &Communicator) -> Range<usize> {
    count * ranks.rank() / ranks.size()..count * (ranks.rank() + 1) / ranks.size()
}
