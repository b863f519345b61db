//! Sockets and flit vectors: copying each rank's outgoing streams into its peers' inboxes.
//!
//! All that is kept here can be rebuilt from the log, so the process may die at any instruction.

#![forbid(unsafe_code)]

mod addresses;
mod borrower;
mod handover;
mod lender;
mod links;
mod peers;
mod socket;
mod station;

pub use borrower::Borrower;
pub use links::Links;
