//! `undying fort`: the system's Fortran compiler, with bindings that it has compiled itself.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use undying_launcher::{During, Error, Toolkit};

use crate::compiler;

const VARIABLE: &str = "UNDYING_FC";
const DEFAULT: &str = "gfortran";
const ARCHIVE: &str = "libundying_fortran.a";

/// Replaces this process with the compiler.
pub fn run(mut arguments: Vec<OsString>, toolkit: &Toolkit) -> Result<u8, Error> {
    let name = std::env::var_os(VARIABLE).unwrap_or_else(|| DEFAULT.into());
    let bindings = bindings(&name, toolkit).during(format!(
        "build the Fortran bindings with {name:?}; name a compiler in {VARIABLE}"
    ))?;
    if compiler::links(&arguments) {
        arguments.extend([compiler::joined("-L", &bindings), "-lundying_fortran".into()]);
    }
    // Through mpif.h one subroutine takes buffers of every type, which gfortran otherwise refuses.
    let ours = ["-fallow-argument-mismatch".into(), compiler::joined("-I", &bindings)];
    compiler::run(VARIABLE, DEFAULT, ours.into_iter().chain(arguments).collect(), toolkit)
}

/// The directory with the `mpi` module and the bindings' archive. A module is readable only by the
/// compiler that made it, so each compiler gets its own on first use.
fn bindings(compiler: &OsStr, toolkit: &Toolkit) -> io::Result<PathBuf> {
    let version = succeed(Command::new(compiler).arg("--version"))?;
    let identity = BuildHasherDefault::<DefaultHasher>::new().hash_one(version);
    let directory = toolkit.lib().join(format!("fortran-{identity:016x}"));
    let is_built = || [ARCHIVE, "mpi.mod"].iter().all(|file| directory.join(file).exists());
    if !is_built() {
        let draft = tempfile::tempdir_in(toolkit.lib())?;
        build(compiler, &toolkit.include(), draft.path())?;
        // Another compilation may be doing the same, and then either result will do.
        std::fs::create_dir_all(&directory)?;
        for file in [ARCHIVE, "mpi.mod"] {
            std::fs::rename(draft.path().join(file), directory.join(file))?;
        }
    }
    Ok(directory)
}

fn build(compiler: &OsStr, include: &Path, draft: &Path) -> io::Result<()> {
    for source in ["mpi.f90", "mpif.c"] {
        let mut compile = Command::new(compiler);
        succeed(
            compile
                .args(["-c", "-O1", "-fPIC", "-I"])
                .arg(include)
                .arg(include.join(source))
                .current_dir(draft),
        )?;
    }
    succeed(Command::new("ar").args(["rcs", ARCHIVE, "mpi.o", "mpif.o"]).current_dir(draft))
        .map(drop)
}

/// Returns the command's output.
fn succeed(command: &mut Command) -> io::Result<Vec<u8>> {
    let output = command.output()?;
    let complaint = || io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    if output.status.success() { Ok(output.stdout) } else { Err(complaint()) }
}
