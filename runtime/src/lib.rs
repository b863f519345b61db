//! The rank's side of Undying. [`session`] passes messages between the job's ranks and replays them;
//! the other modules build MPI's objects on top of it.
//!
//! Nothing that the program can see may depend on timing, except through the session's logged tests
//! and choices. That covers identifiers, addresses, and the moment that a callback runs.

pub mod collective;
mod communicator;
pub mod datatype;
mod error;
mod group;
mod objects;
pub mod operation;
pub mod point;
pub mod request;
pub mod session;
pub mod topology;
mod world;

pub use communicator::Communicator;
pub use datatype::{Data, Datatype, Element, Number};
pub use error::{Cause, Error, ErrorClass, Result};
pub use group::{Group, Likeness};
use objects::Objects;
pub use operation::{Operation, Predefined};
pub use request::{Outcome, Status};
pub use undying_collectives::channel;
pub use world::{Checkpoints, World};
