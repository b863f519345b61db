//! Finding, and where need be building, the programs that tests run.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::SystemTime;

/// The workspace.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in the workspace")
}

/// Cargo's directory for the profile that the running test or task was built in.
fn profile_dir() -> PathBuf {
    let running = std::env::current_exe().expect("this program has a path");
    let outside_deps = running.ancestors().skip(1).find(|directory| !directory.ends_with("deps"));
    outside_deps.expect("it is in a directory").to_owned()
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&output.stderr));
}

/// The binary under test: `$UNDYING_BINARY`, or this workspace's, brought up to date.
pub fn undying() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = std::env::var_os("UNDYING_BINARY") {
            return std::path::absolute(path).expect("UNDYING_BINARY is a path");
        }
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--package", "undying"]).current_dir(root());
        succeed(build.args((!cfg!(debug_assertions)).then_some("--release")));
        profile_dir().join("undying")
    });
    &BINARY
}

/// Builds a program of `examples/examples/`.
pub fn rust_example(name: &str) -> PathBuf {
    let mut build = Command::new(env!("CARGO"));
    // With the binary's package the features are those that are built already.
    build
        .args(["build", "-p", "undying", "-p", "undying-examples", "--example", name])
        .current_dir(root());
    succeed(build.args((!cfg!(debug_assertions)).then_some("--release")));
    profile_dir().join("examples").join(name)
}

/// A file in `programs/`, such as a script or an input.
pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs").join(name)
}

/// Compiles `programs/NAME`: C and C++ against our header, Fortran against MPICH's modules.
pub fn program(name: &str) -> PathBuf {
    match name.rsplit('.').next() {
        Some("c") => program_built_with(&["cc"], name),
        Some("cpp") => program_built_with(&["c++"], name),
        Some("f90") => program_built_by(&["mpif90.mpich"], name),
        _ => panic!("no compiler for {name}"),
    }
}

/// Compiles `programs/NAME` with one of the binary's compilers, such as `cc`, and its flags.
pub fn program_built_with(words: &[&str], name: &str) -> PathBuf {
    let undying = undying().to_str().expect("the workspace's path is UTF-8");
    program_built_by(&[&[undying], words].concat(), name)
}

/// Compiles `programs/NAME` with a command and its flags. Each such command has its own cache.
pub fn program_built_by(compiler: &[&str], name: &str) -> PathBuf {
    static FRESH: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());
    let words = compiler.iter().map(|word| word.rsplit('/').next().unwrap_or(word));
    let cache = profile_dir().join("programs").join(words.collect::<Vec<_>>().join("_"));
    let binary = cache.join(Path::new(name).file_stem().expect("the source has a name"));
    let mut fresh = FRESH.lock().unwrap_or_else(PoisonError::into_inner);
    if !fresh.contains(&binary) && modified(&binary) <= newest_input(compiler[0], name) {
        std::fs::create_dir_all(&cache).expect("the cache can be made");
        // Another test process may be running the old binary, or building the same one.
        let workshop = tempfile::tempdir_in(&cache).expect("the cache is writable");
        let mut compile = Command::new(compiler[0]);
        compile.args(&compiler[1..]).args(["-O1", "-g", "-Wall", "-pthread", "-o", "built"]);
        succeed(compile.arg(source(name)).arg("-lm").current_dir(&workshop));
        std::fs::rename(workshop.path().join("built"), &binary).expect("the cache is writable");
    }
    fresh.insert(binary.clone());
    binary
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// Any source of `programs/` may be included by any other, and `name` may be a path outside it.
fn newest_input(compiler: &str, name: &str) -> Option<SystemTime> {
    let sources = source("").read_dir().expect("programs/ exists").flatten();
    let inputs = sources.map(|entry| entry.path()).chain([compiler.into(), source(name)]);
    inputs.filter_map(|path| modified(&path)).max()
}

/// A path under `.programs/`, where `.ci/install` puts other projects' programs.
pub fn installed(relative: &str) -> PathBuf {
    let path = root().join(".programs").join(relative);
    assert!(path.exists(), "{} is missing: run .ci/install", path.display());
    path
}

/// A Python that has mpi4py, numpy and LAMMPS.
pub fn python() -> PathBuf {
    installed("venv/bin/python")
}

/// The LAMMPS binary itself. `installed("venv/bin/lmp")` is its Python wrapper.
pub fn lammps() -> PathBuf {
    installed("lammps/lmp")
}
