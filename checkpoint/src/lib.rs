//! Recovery points. For a snapshot, a rank forks inside an MPI call, and the copy parks until the
//! rank dies. Durable checkpoints go in the [`store`]: an [`image`] of such a fork, or the data that
//! a program has saved itself.

pub mod cadence;
mod fitness;
mod fork;
pub mod image;
mod imports;
mod pagemap;
mod park;
pub mod policy;
mod sequences;
mod signals;
pub mod store;
mod unsharing;
mod x86_64;

pub use fitness::{Footprint, Unfit, check_threads_are_gone};
pub use fork::{Forked, fork_detached};
pub use imports::program_imports;
pub use park::park;
pub use sequences::Sequences;
pub use signals::PendingSignals;
pub use unsharing::Unsharing;
