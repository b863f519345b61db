//! Undying's protocols as state machines. Nothing here does I/O, reads a clock or starts a thread.

#![forbid(unsafe_code)]

mod blow;
pub mod control;
pub mod custody;
pub mod determinant;
mod divergence;
pub mod endpoint;
pub mod file_book;
mod ids;
pub mod label;
pub mod ladder;
pub mod launch;
pub mod ledger;
pub mod link;
pub mod matching;
pub mod message;
pub mod notes;
mod payload;
pub mod stream;
pub mod trim;

pub use divergence::Divergence;
pub use ids::{Context, Incarnation, Position, Posting, Rank, Sequence, Tag};
pub use matching::Pattern;
pub use message::{Class, Envelope};
pub use payload::{Buffer, Payload};
