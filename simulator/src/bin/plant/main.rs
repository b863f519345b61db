//! `cargo plant [NAME...]`: shows that the checks can fail.
//!
//! It copies the workspace to a temporary directory, and there plants one bug at a time.

mod bugs;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::{fs, io};

use crate::bugs::{BUGS, Bug};

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in its workspace")
}

fn copy_sources(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (entry, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if name == "target" || name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        match entry.is_dir() {
            true => copy_sources(&entry, &to.join(name))?,
            false => drop(fs::copy(entry, to.join(name))?),
        }
    }
    Ok(())
}

/// What the check says, if it fails. It is an error if it cannot be built.
fn complaint(copy: &Path, check: &str) -> io::Result<Option<String>> {
    let output = Command::new(env!("CARGO"))
        .args(check.split(' '))
        .env("CARGO_TARGET_DIR", copy.join("target"))
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("RUST_BACKTRACE", "0")
        .current_dir(copy)
        .output()?;
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let is_verdict = |line: &&str| {
        line.starts_with("failed: ")
            || line.starts_with("repeat it")
            || line.ends_with("... FAILED")
    };
    match said.lines().filter(is_verdict).collect::<Vec<_>>() {
        _ if output.status.success() => Ok(None),
        // A deadlock in loom aborts the tests.
        verdict if verdict.is_empty() && said.contains("SIGABRT") => Ok(Some("loom aborts".into())),
        verdict if verdict.is_empty() => Err(io::Error::other(said)),
        verdict => Ok(Some(verdict.join("; "))),
    }
}

/// Says whether every bug was caught.
fn plant(bugs: &[&Bug]) -> io::Result<bool> {
    let copy = tempfile::tempdir()?;
    copy_sources(workspace(), copy.path())?;
    let mut checks: Vec<_> = bugs.iter().map(|bug| bug.check).collect();
    checks.sort_unstable();
    checks.dedup();
    for check in checks {
        if let Some(said) = complaint(copy.path(), check)? {
            return Err(io::Error::other(format!("a check fails with no bug planted: {said}")));
        }
    }
    let mut all_caught = true;
    for bug in bugs {
        let path = copy.path().join(bug.file);
        let source = fs::read_to_string(&path)?;
        fs::write(&path, source.replace(bug.right, bug.wrong))?;
        let said = complaint(copy.path(), bug.check)?;
        fs::write(&path, source)?;
        all_caught &= said.is_some();
        println!("{}: {}", bug.name, said.as_deref().unwrap_or("NOT CAUGHT"));
    }
    Ok(all_caught)
}

fn main() -> ExitCode {
    let names: Vec<_> = std::env::args().skip(1).collect();
    if let Some(name) = names.iter().find(|&name| BUGS.iter().all(|bug| bug.name != name)) {
        eprintln!("no bug is called {name}; there are:");
        BUGS.iter().for_each(|bug| eprintln!("  {}", bug.name));
        return ExitCode::FAILURE;
    }
    let is_wanted = |bug: &&Bug| names.is_empty() || names.iter().any(|name| name == bug.name);
    match plant(&BUGS.iter().filter(is_wanted).collect::<Vec<_>>()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

#[test]
fn every_bug_still_has_its_place() {
    for bug in BUGS {
        let source = fs::read_to_string(workspace().join(bug.file)).unwrap();
        assert_eq!(source.matches(bug.right).count(), 1, "mend {} in bugs.rs", bug.name);
    }
}
