//! Builds the MPI library, so that the binary can carry it and its headers.
//!
//! Stable Cargo cannot depend on another package's shared library, so this runs a second Cargo.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

fn build_library(workspace: &Path, out: &Path) -> PathBuf {
    let profile = if env::var("PROFILE").is_ok_and(|name| name == "release") {
        "library"
    } else {
        "library-dev"
    };
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out. One directory serves check, clippy and build.
    let target_dir = out.ancestors().nth(4).expect("OUT_DIR is deep").join("library");
    let target = env::var("TARGET").expect("Cargo sets it");
    let status = Command::new(env::var_os("CARGO").expect("Cargo sets it"))
        .args(["build", "--package", "undying-mpi", "--profile", profile, "--target", &target])
        .arg("--target-dir")
        .arg(&target_dir)
        .current_dir(workspace)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo runs");
    assert!(status.success(), "the MPI library did not build");
    target_dir.join(target).join(profile).join("libmpi.so")
}

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets it"));
    let package = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("Cargo sets it"));
    let workspace = package.parent().expect("cli/ is in the workspace");
    let built = build_library(workspace, &out);
    let library = out.join("libmpi.so");
    fs::copy(&built, &library).expect("the library was built");

    // Cargo's list of the library's sources, in the syntax of Make.
    let sources = fs::read_to_string(built.with_extension("d")).expect("Cargo wrote it");
    for source in sources.replace("\\ ", "\0").split_whitespace().skip(1) {
        println!("cargo::rerun-if-changed={}", source.replace('\0', " "));
    }
    let include = workspace.join("mpi/include");
    for watched in [&include, &workspace.join("Cargo.toml"), &workspace.join("Cargo.lock")] {
        println!("cargo::rerun-if-changed={}", watched.display());
    }

    let mut headers: Vec<_> =
        fs::read_dir(include).expect("it exists").flatten().map(|entry| entry.path()).collect();
    for (name, text) in undying_mpi_generator::fortran_sources() {
        headers.push(out.join(name));
        fs::write(out.join(name), text).expect("OUT_DIR is writable");
    }
    headers.sort();
    let mut hasher = DefaultHasher::new();
    headers
        .iter()
        .chain([&library])
        .for_each(|file| fs::read(file).expect("it is readable").hash(&mut hasher));
    let entry = |path: &PathBuf| {
        format!("({:?}, include_bytes!({path:?})),", path.file_name().expect("a file"))
    };
    let bundle = format!(
        "Bundle {{ fingerprint: \"{}-{:016x}\", library: include_bytes!({library:?}), headers: &[{}] }}",
        env!("CARGO_PKG_VERSION"),
        hasher.finish(),
        headers.iter().map(entry).collect::<String>(),
    );
    fs::write(out.join("bundle.rs"), bundle).expect("OUT_DIR is writable");
}
