//! Checks on the user's program, so that a mistake gets one line instead of one for each rank.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;
use rustix::fs::Access;
use undying_protocol::launch::Program;

use crate::Error;

fn is_executable(path: &Path) -> bool {
    path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

/// A relative path means the program's own directory, or else the job's.
fn path_of(program: &Program) -> PathBuf {
    let inside = program.directory.as_ref().map(|it| Path::new(it).join(&program.executable));
    inside.filter(|path| path.exists()).unwrap_or_else(|| program.executable.clone().into())
}

fn is_path(program: &Program) -> bool {
    program.executable.as_bytes().contains(&b'/')
}

/// Makes a program that starts in a directory of its own name the file that [`check`] found.
pub fn anchor(program: &mut Program) {
    if program.directory.is_some() && is_path(program) {
        let path = path_of(program);
        program.executable = std::path::absolute(&path).unwrap_or(path).into();
    }
}

pub fn locate(program: &Program) -> Result<PathBuf, Error> {
    if !is_path(program) {
        let search = program.variable("PATH", std::env::var_os("PATH"));
        let search = search.unwrap_or_else(|| "/bin:/usr/bin".into());
        let mut candidates =
            std::env::split_paths(&search).map(|directory| directory.join(&program.executable));
        return candidates
            .find(|candidate| is_executable(candidate))
            .ok_or_else(|| Error::NoSuchProgram(program.executable.clone().into()));
    }
    let path = path_of(program);
    match (path.exists(), is_executable(&path)) {
        (false, _) => Err(Error::NoSuchProgram(path)),
        (true, false) => Err(Error::NotExecutable(path)),
        (true, true) => Ok(path),
    }
}

/// The shared libraries that an executable names. `None` for a script or a static binary.
fn needed_libraries(path: &Path) -> Option<Vec<String>> {
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let needed = file.dynamic().ok()??.iter().filter(|entry| entry.d_tag == elf::abi::DT_NEEDED);
    let offsets: Vec<_> = needed.map(|entry| entry.d_val() as usize).collect();
    let (_, names) = file.dynamic_symbol_table().ok()??;
    offsets.into_iter().map(|offset| names.get(offset).ok().map(str::to_owned)).collect()
}

/// MPICH names its functions in its error messages, so this also works on a stripped program.
fn has_mpich_inside(path: &Path) -> Option<bool> {
    // Were the name in one piece, this binary would hold it too, and it is the demos' program.
    let name = ["MPII", "Init_thread"].map(std::hint::black_box).join("_");
    let mut file = ElfStream::<AnyEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let constants = *file.section_header_by_name(".rodata").ok()??;
    Some(memchr::memmem::find(file.section_data(&constants).ok()?.0, name.as_bytes()).is_some())
}

pub fn check(program: &Program) -> Result<(), Error> {
    let program = locate(program)?;
    let libraries = needed_libraries(&program).unwrap_or_default();
    let needs_mpi = libraries.iter().any(|library| library.starts_with("libmpi"));
    if !needs_mpi && has_mpich_inside(&program) == Some(true) {
        // Every process would take itself for rank 0 of 1.
        return Err(Error::StaticMpi(program));
    }
    for library in libraries {
        if let Some(vendor) = undying_protocol::launch::foreign_abi(&library) {
            return Err(Error::ForeignAbi { program, library, vendor });
        }
    }
    Ok(())
}
