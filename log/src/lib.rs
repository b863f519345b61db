//! The sender-side log, which is also the channel between the ranks of a host.
//!
//! A host has one `memfd`, held by its agent. Each process maps all of it read-only, and its own
//! part writable. Streams lie in it as segments, which are reused once nobody can need them, and
//! go to a spill file when memory is short.

pub mod archive;
mod bell;
mod board;
mod courier;
mod epochs;
mod floors;
mod gates;
mod generations;
mod host;
mod kept;
mod layout;
mod links;
mod loader;
mod loans;
mod mirror;
mod notebook;
mod placement;
mod pool;
mod publication;
mod reader;
pub mod sealed;
mod spill;
mod sync;
#[cfg(test)]
mod tests;
mod throttle;
mod volume;
mod writer;

pub use bell::{Armed, Bell, Grace};
pub use board::{Board, DaemonBoard, Descriptors, Orders, Seat, Signals, Start};
pub use courier::{Courier, Delivered};
pub use epochs::Cutter;
pub use gates::{Gates, lease_clock};
pub use host::{AttachError, FROM_RANK, Host, Role};
pub use layout::{SEGMENT_BYTES, SHARED_TABLE_WORDS};
pub use loader::{Loader, Missing};
pub use loans::{Desk, Loan, MAX_LOANS, Turn};
pub use mirror::Mirror;
pub use notebook::Notebook;
pub use placement::{MAX_ADDRESSES, Whereabouts};
pub use pool::Pool;
pub use reader::Reader;
pub use spill::{Relief, Spiller};
pub use volume::VolumeId;
pub use writer::Writer;
