//! The jobs that this user is running on this host.
//!
//! A launcher or an agent holds its entry in a `memfd` that is named after the job. So the list is whatever
//! `/proc` shows, no other user can read it, and no ending leaves a stale entry behind.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, Mode};
use serde::{Deserialize, Serialize};
use undying_log::{AttachError, Host, Role};
use undying_os::process;
use undying_protocol::{Rank, control};

use crate::Address;

const PREFIX: &str = "undying-job:";
const VERSION: u32 = 2;
/// Keeps an entry within the limit on control messages.
const COMMAND_BYTES: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub id: String,
    pub launcher: i32,
    pub ranks: u32,
    pub started_ns: u64,
    /// Where it was started.
    pub directory: OsString,
    pub job_dir: OsString,
    /// For showing, not for running.
    pub command: String,
}

/// A command as a listing has it.
pub fn abridge(command: &[OsString]) -> String {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    words.join(" ").chars().take(COMMAND_BYTES).collect()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Registered {
    /// The launcher or agent that holds the entry.
    holder: i32,
    /// Its descriptor of the log, if that is the whole job's.
    memory: Option<RawFd>,
    pub listing: Listing,
}

/// Lists a job on this host for as long as the result is kept.
pub fn register(listing: Listing, memory: Option<RawFd>) -> io::Result<File> {
    let file = rustix::fs::memfd_create(format!("{PREFIX}{}", listing.id), MemfdFlags::CLOEXEC)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    let (mut file, entry) =
        (File::from(file), Registered { holder: process::real_pid(), memory, listing });
    file.write_all(&control::encode(&(VERSION, entry)).map_err(io::Error::other)?)?;
    Ok(file)
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(
        "no job of yours was started in this directory; name one by its id or its launcher's pid"
    )]
    NoneHere,
    #[error(
        "no running job of yours has the id, launcher pid or job directory {0:?}; `undying status` lists them"
    )]
    NoSuchJob(String),
    #[error("there are several such jobs; name one of {}", .0.join(", "))]
    Several(Vec<String>),
}

impl Registered {
    /// `None` for a job on several hosts.
    pub fn attach(&self, role: Role) -> Option<Result<Host, AttachError>> {
        Some(Address { agent: self.holder, memory: self.memory?, rank: Rank(0) }.attach(role))
    }

    fn held_by(pid: i32) -> Option<Registered> {
        let own = PathBuf::from(format!("/proc/{pid}"));
        own.metadata().ok().filter(|found| found.uid() == rustix::process::geteuid().as_raw())?;
        let is_entry = |descriptor: &PathBuf| {
            let target = descriptor.read_link().unwrap_or_default();
            target
                .to_string_lossy()
                .strip_prefix("/memfd:")
                .is_some_and(|it| it.starts_with(PREFIX))
        };
        let path = own.join("fd").read_dir().ok()?.flatten().map(|it| it.path()).find(is_entry)?;
        let (version, entry): (u32, Registered) = control::decode(&fs::read(path).ok()?).ok()?;
        // A child that the holder is just starting has a copy of the descriptor.
        (version == VERSION && entry.holder == pid).then_some(entry)
    }
}

/// In the order of their holders' pids.
pub fn running() -> Vec<Registered> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut seen = HashSet::new();
    pids.filter_map(Registered::held_by).filter(|job| seen.insert(job.listing.id.clone())).collect()
}

/// The job with this launcher's pid, id or job directory; by default, the one started here.
pub fn find(name: Option<&str>) -> Result<Registered, FindError> {
    if let Some(job) = name.and_then(|name| Registered::held_by(name.parse().ok()?)) {
        return Ok(job);
    }
    let path = fs::canonicalize(name.unwrap_or(".")).unwrap_or_default();
    let mut found = running();
    found.retain(|Registered { listing: job, .. }| match name {
        Some(name) => job.id == name || job.job_dir == path,
        None => job.directory == path,
    });
    match found.len() {
        0 => Err(name.map_or(FindError::NoneHere, |name| FindError::NoSuchJob(name.into()))),
        1 => Ok(found.remove(0)),
        _ => Err(FindError::Several(found.into_iter().map(|job| job.listing.id).collect())),
    }
}
