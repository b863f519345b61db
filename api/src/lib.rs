//! Message passing for jobs that survive `kill -9`.
//!
//! A program joins its job as a [`World`], and is started with `undying run -n 4 ./program`. Without
//! the launcher it is a job of one rank. A rank that is killed comes back and replays what it had
//! received, so the program needs no code for that.
//!
//! ```
//! use undying::{World, reduce::Sum};
//!
//! fn main() -> undying::Result {
//!     let world = World::join()?;
//!     let (rank, size) = (world.rank(), world.size());
//!
//!     world.send_value((rank + 1) % size, 0, &format!("greetings from {rank}"))?;
//!     let (greeting, from) = world.receive_value::<String>(undying::ANY_SOURCE, 0)?;
//!     assert_eq!(greeting, format!("greetings from {}", from.source));
//!
//!     let mut totals = [1.0, rank as f64];
//!     world.all_reduce(&mut totals, Sum)?;
//!     assert_eq!(totals[0], size as f64);
//!     world.leave()
//! }
//! ```
//!
//! | For | See |
//! |---|---|
//! | Messages and collectives, of slices or of serde values | [`Communicator`] |
//! | Overlapping them with work | [`scope`] |
//! | Going on after the whole job has stopped | [`Checkpoints`] |
//! | Broadcasts with no matching call, and votes | [`Engine`] |
//! | Any subset of ranks, with no set-up | [`Communicator::section`], [`Communicator::multicast`] |
//! | Choosing or adding algorithms | [`strategy`] |
//! | Many small messages | [`Brackets`], [`Stream`] |
//!
//! A slice holds any [`Pod`] type, and travels as it lies in memory. Everything here belongs to the
//! thread that joined; other threads may compute, but cannot communicate.

#![deny(missing_docs)]

mod aggregation;
mod checkpoints;
mod collectives;
mod communicator;
mod encoding;
mod engine;
mod error;
mod memory;
mod point;
pub mod reduce;
mod scope;
pub mod strategy;
mod world;

pub use aggregation::{Brackets, Iteration, Stream};
pub use bytemuck::{self, Pod};
pub use checkpoints::Checkpoints;
pub use communicator::Communicator;
pub use engine::{Decision, Engine, Message, Proposal, Voter};
pub use error::{Error, ErrorKind, Result};
pub use point::{ANY_SOURCE, ANY_TAG, Status};
pub use scope::{Request, Scope, scope};
#[doc(inline)]
pub use undying_runtime::channel::Routing;
pub use world::World;

/// The manual's examples are tested too.
#[cfg(doctest)]
#[doc = include_str!("../../docs/rust.md")]
struct Manual;
