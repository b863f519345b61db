//! Undying's protocols as state machines. Nothing here does I/O, reads a clock or starts a thread.

#![forbid(unsafe_code)]

mod ids;
mod payload;

pub use ids::{Context, Incarnation, Position, Posting, Rank, Sequence, Tag};
pub use payload::{Buffer, Payload};
