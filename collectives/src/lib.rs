//! Collective operations as schedules. Nothing here does I/O or sees an address.
//!
//! A [`Schedule`] is one rank's share of a collective: a straight line of [`Step`]s and a cursor.
//! It relies on two properties of the log: a send completes at once, and one rank's messages to
//! another arrive in order. Every receive names its source, so no result depends on arrival order.
//!
//! In the cost formulas `p` is the number of ranks, `n` the bytes in one rank's block or vector,
//! `α` the cost of a message, `β` that of moving a byte and `γ` that of combining one.

#![forbid(unsafe_code)]

mod aggregation;
pub mod channel;
mod partial;
mod plan;
mod rootless;
mod schedule;
mod strategies;

pub use plan::{Collective, Combining, Neighbor, Root, Team};
pub use schedule::{Area, SCRATCH_AREAS, Schedule, Span, Step};
