//! The jobs that this user is running on this host.
//!
//! A launcher holds its entry in a `memfd` that is named after the job. So the list is whatever
//! `/proc` shows, no other user can read it, and no ending leaves a stale entry behind.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, Mode};
use undying_log::{AttachError, Host, Role};
use undying_os::process;
use undying_protocol::{Rank, control};

use crate::Address;

const PREFIX: &str = "undying-job:";
const VERSION: u32 = 1;
/// Keeps an entry within the limit on control messages.
const COMMAND_BYTES: usize = 4096;

/// The version, the launcher's pid, its descriptor of the log, the job directory and the command.
type Entry = (u32, i32, RawFd, OsString, String);

/// Lists the calling launcher's job for as long as the result is kept.
pub fn register<'c>(
    id: &str,
    memory: RawFd,
    job_dir: &Path,
    command: impl IntoIterator<Item = &'c OsString>,
) -> io::Result<File> {
    let words: Vec<_> = command.into_iter().map(|word| word.to_string_lossy()).collect();
    let command = words.join(" ").chars().take(COMMAND_BYTES).collect();
    let entry: Entry = (VERSION, process::real_pid(), memory, job_dir.into(), command);
    let file = rustix::fs::memfd_create(format!("{PREFIX}{id}"), MemfdFlags::CLOEXEC)?;
    rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
    let mut file = File::from(file);
    file.write_all(&control::encode(&entry).map_err(io::Error::other)?)?;
    Ok(file)
}

#[derive(Clone, Debug)]
pub struct RunningJob {
    pub id: String,
    pub launcher: i32,
    /// Where it was started.
    pub directory: PathBuf,
    pub job_dir: PathBuf,
    /// For showing, not for running.
    pub command: String,
    memory: RawFd,
}

#[derive(Debug, thiserror::Error)]
pub enum FindError {
    #[error(
        "no job of yours was started in this directory; name one by its id or its launcher's pid"
    )]
    NoneHere,
    #[error("no running job of yours has the id, launcher pid or job directory {0:?}")]
    NoSuchJob(String),
    #[error("there are several such jobs; name one of {}", .0.join(", "))]
    Several(Vec<String>),
}

impl RunningJob {
    pub fn attach(&self, role: Role) -> Result<Host, AttachError> {
        Address { agent: self.launcher, memory: self.memory, rank: Rank(0) }.attach(role)
    }

    fn of_launcher(pid: i32) -> Option<RunningJob> {
        let own = PathBuf::from(format!("/proc/{pid}"));
        own.metadata().ok().filter(|found| found.uid() == rustix::process::geteuid().as_raw())?;
        let (id, path) = own.join("fd").read_dir().ok()?.flatten().find_map(|descriptor| {
            let target = descriptor.path().read_link().ok()?;
            let name = target.to_str()?.strip_prefix("/memfd:")?.strip_prefix(PREFIX)?;
            Some((name.split(' ').next()?.to_owned(), descriptor.path()))
        })?;
        let (version, launcher, memory, job_dir, command): Entry =
            control::decode(&fs::read(path).ok()?).ok()?;
        let (directory, job_dir) = (own.join("cwd").read_link().ok()?, job_dir.into());
        // A child that the launcher is just starting has a copy of the descriptor.
        (version == VERSION && launcher == pid).then_some(RunningJob {
            id,
            launcher,
            directory,
            job_dir,
            command,
            memory,
        })
    }
}

/// In the order of their launchers' pids.
pub fn running() -> Vec<RunningJob> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter_map(RunningJob::of_launcher).collect()
}

/// The job with this launcher's pid, id or job directory; by default, the one started here.
pub fn find(name: Option<&str>) -> Result<RunningJob, FindError> {
    if let Some(job) = name.and_then(|name| RunningJob::of_launcher(name.parse().ok()?)) {
        return Ok(job);
    }
    let path = fs::canonicalize(name.unwrap_or(".")).unwrap_or_default();
    let mut found = running();
    found.retain(|job| match name {
        Some(name) => job.id == name || job.job_dir == path,
        None => job.directory == path,
    });
    match found.len() {
        0 => Err(name.map_or(FindError::NoneHere, |name| FindError::NoSuchJob(name.into()))),
        1 => Ok(found.remove(0)),
        _ => Err(FindError::Several(found.into_iter().map(|job| job.id).collect())),
    }
}
