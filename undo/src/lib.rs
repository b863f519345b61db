//! The earlier contents of a job's files, kept so that the whole job can start again.
//!
//! The launcher calls [`begin`] when the job starts, for generation 0, and again for each later moment
//! that it may want to go back to. Every rank tells each generation's [`Store`] before it changes a file
//! or a name. With all ranks stopped, [`roll_back`] puts the files back as a generation found them.
//!
//! ```text
//! JOB_DIR/undo/GENERATION/
//!     version      the format; without it the record is not to be trusted
//!     names/HASH   what was at a path before the job first touched it
//!     files/ID     length, mode and time of a file that is older than the generation
//!     files/R.KIND a [`Note`] about rank R
//!     links/ID     that file itself, once it has lost or changed a name
//!     copies/ID    its bytes, once any of them is overwritten; appending needs no copy
//!     spoiled      why a rollback would be wrong
//!     missed       part of an input that somebody else has changed
//!     children     present if a rank started a process, whose changes no journal has
//! JOB_DIR/undo/portable      present if an ID is the same on every host
//! JOB_DIR/displaced/N/PATH    what the job had written when it was rolled back for the Nth time
//! ```
//!
//! An entry appears atomically and is never replaced. Everyone publishes before changing anything,
//! so the first entry, whoever wrote it, describes the original.

#![forbid(unsafe_code)]

mod elsewhere;
mod entry;
mod facts;
mod generations;
mod mounts;
mod rollback;
mod store;

pub use elsewhere::{Restored, roll_back_here};
pub use entry::{Excerpt, Mark};
pub use facts::{Facts, FileId, descriptor_path, path_of, refresh};
pub use generations::{begin, forget, sync};
pub use mounts::{is_remote, name_files_as_in};
pub use rollback::{Error, Rollback, roll_back};
pub use store::{Note, Store};
