//! Programs that run on Undying's Rust API. None of them knows that it can be killed.

#![forbid(unsafe_code)]

pub mod heat;
