//! Recovery points. For a snapshot, a rank forks inside an MPI call, and the copy parks until the
//! rank dies. Durable checkpoints, which a program takes of its own data, go in the [`store`].

mod fitness;
mod fork;
mod imports;
mod park;
pub mod policy;
mod signals;
pub mod store;
mod x86_64;

pub use fitness::{Footprint, Unfit, check_threads_are_gone};
pub use fork::{Forked, fork_detached};
pub use imports::program_imports;
pub use park::park;
pub use signals::PendingSignals;
