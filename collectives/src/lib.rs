//! Collective operations as schedules. Nothing here does I/O or sees an address.
//!
//! A [`Schedule`] is one rank's share of a collective: a straight line of [`Step`]s. It relies on two
//! properties of the log: a send completes at once, and one rank's messages to another arrive in
//! order. Every receive names its source, so no result depends on arrival order.
//!
//! A [`Strategy`] writes the schedule, and a [`Policy`] says which strategy. Neither sees a clock.
//!
//! In the cost formulas `p` is the number of ranks, `n` the bytes in one rank's block or vector,
//! `α` the cost of a message, `β` that of moving a byte and `γ` that of combining one. *Traffic* is
//! what all ranks send together.

#![forbid(unsafe_code)]

mod aggregation;
pub mod channel;
mod learning;
mod partial;
mod plan;
mod policy;
mod rootless;
mod schedule;
mod strategies;
mod strategy;
mod table;

pub use learning::{Lesson, Observations};
pub use plan::{Brief, Collective, Combining, Neighbor, Root, Team};
pub use policy::{Choice, Policy, USER_PREFIX};
pub use schedule::{Area, SCRATCH_AREAS, Schedule, Side, Span, Step};
pub use strategy::{Op, Request, Strategy, Uneven, UnknownName};
pub use table::{Rule, Setting, Table, TableError};
