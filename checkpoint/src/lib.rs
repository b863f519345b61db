//! Snapshots: a rank forks inside an MPI call, and the copy parks until the rank dies.

mod fitness;
mod fork;
mod park;
pub mod policy;
mod x86_64;

pub use fitness::{Footprint, Unfit, check_threads_are_gone};
pub use fork::{Forked, fork_detached};
pub use park::park;
