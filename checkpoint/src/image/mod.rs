//! Durable images: a fork of the rank writes its own memory to the store, and a new process of the
//! same program takes that memory in place of its own. `docs/file-formats.md` has the format.
//!
//! Only what the loader needs is in the format. All else that the kernel holds for a process is
//! first copied into the process's memory, and the thawed process puts it back itself.

mod contents;
mod kernel;
mod layout;
mod load;
mod pages;
mod surroundings;
mod swap;
mod write;

use undying_os::maps;

use crate::pagemap::PAGE;

pub use contents::KeptFile;
pub use load::{check_host, thaw};
pub use swap::Thawed;
pub use write::{Imaged, fork_writer};

/// Why an image is not written or not loaded, for the user.
type Refusal = String;

fn describe(error: impl ToString) -> Refusal {
    error.to_string()
}
