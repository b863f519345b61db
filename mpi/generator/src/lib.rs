//! Makes the library's entry points, its header and its support table from the tables in `mpi/table`.

#![forbid(unsafe_code)]

mod fortran;
mod header;
mod rust;
mod support;
mod table;

use std::path::{Path, PathBuf};

pub use rust::{constants, entry_points};

const REPAIR: &str = "cargo run -p undying-mpi-generator";

/// The sources of the Fortran bindings, by file name. `undying fort` compiles them with the user's
/// own compiler, since no other could read the module.
pub fn fortran_sources() -> [(&'static str, String); 3] {
    [
        ("mpif.h", fortran::include_file()),
        ("mpi.f90", fortran::module()),
        ("mpif.c", fortran::bindings()),
    ]
}

/// Each generated file that is committed, with the text that it should have.
pub fn committed_files() -> [(PathBuf, String); 2] {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    [
        (root.join("mpi/include/mpi.h"), header::header()),
        (root.join("docs/mpi-support.md"), support::page()),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn committed_files_are_fresh() {
        for (path, text) in super::committed_files() {
            let fresh = std::fs::read_to_string(&path).is_ok_and(|committed| committed == text);
            assert!(fresh, "{} is stale: run `{}`", path.display(), super::REPAIR);
        }
    }
}
