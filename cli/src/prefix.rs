//! The names by which build systems and scripts look for an MPI, and a directory that holds them.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use clap_complete::Shell;
use undying_launcher::{Bundle, During, Error};

use crate::manual;

/// Started under one of these names, the binary runs the command beside it.
const NAMES: [(&str, &str); 8] = [
    ("mpicc", "cc"),
    ("mpicxx", "c++"),
    ("mpic++", "c++"),
    ("mpifort", "fort"),
    ("mpif90", "fort"),
    ("mpif77", "fort"),
    ("mpiexec", "run"),
    ("mpirun", "run"),
];

/// The command that the binary stands for under the name `program`.
pub fn command_named(program: &OsStr) -> Option<&'static str> {
    let name = Path::new(program).file_name()?;
    NAMES.iter().find(|(known, _)| name == *known).map(|&(_, command)| command)
}

pub fn install(directory: &Path, bundle: &Bundle) -> Result<u8, Error> {
    populate(directory, bundle).map(|()| 0).during(format!("install into {}", directory.display()))
}

/// Refuses a directory with anything in it, so that another MPI's files are never overwritten.
fn populate(directory: &Path, bundle: &Bundle) -> io::Result<()> {
    fs::create_dir_all(directory)?;
    if directory.read_dir()?.next().is_some() {
        return Err(io::Error::other("it is not empty; name a new directory"));
    }
    let root = directory.canonicalize()?;
    let toolkit = bundle.unpack_into(&root)?;

    let bin = root.join("bin");
    fs::create_dir(&bin)?;
    fs::copy(std::env::current_exe()?, bin.join("undying"))?;
    NAMES.iter().try_for_each(|(name, _)| symlink("undying", bin.join(name)))?;

    for (directory, name, text) in [
        ("man/man1", "undying.1", manual::man_page()),
        ("bash-completion/completions", "undying", manual::completions(Shell::Bash)),
        ("zsh/site-functions", "_undying", manual::completions(Shell::Zsh)),
        ("fish/vendor_completions.d", "undying.fish", manual::completions(Shell::Fish)),
    ] {
        let directory = root.join("share").join(directory);
        fs::create_dir_all(&directory).and_then(|()| fs::write(directory.join(name), text))?;
    }

    let descriptions = toolkit.lib().join("pkgconfig");
    fs::create_dir(&descriptions)?;
    fs::write(
        descriptions.join("undying.pc"),
        concat!(
            "prefix=${pcfiledir}/../..\n\n",
            "Name: Undying\n",
            "Description: ",
            env!("CARGO_PKG_DESCRIPTION"),
            "\n",
            "Version: ",
            env!("CARGO_PKG_VERSION"),
            "\n",
            "Cflags: -I${prefix}/include\n",
            "Libs: -L${prefix}/lib -Wl,-rpath,${prefix}/lib -lmpi\n",
        ),
    )?;
    ["mpi.pc", "mpi-c.pc", "mpi-cxx.pc"]
        .iter()
        .try_for_each(|name| symlink("undying.pc", descriptions.join(name)))
}
