//! Finding a job's processes, wherever they have been reparented to.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

/// Set for each job, to a value that no other has. Whatever the job starts inherits it.
pub const MARKER: &str = "UNDYING_TEST_JOB";

/// A live process that a test's job started.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: i32,
    /// As `ps` shows it.
    pub name: String,
    /// Its `PMI_RANK`.
    pub rank: Option<u32>,
}

impl Process {
    /// False if the process has gone.
    pub fn signal(&self, signal: Signal) -> bool {
        Pid::from_raw(self.pid).is_some_and(|pid| kill_process(pid, signal).is_ok())
    }

    pub fn kill(&self) {
        assert!(self.signal(Signal::KILL), "{self:?} had already gone");
    }

    /// A number from `/proc/PID/status`. Sizes are in KiB.
    pub fn status(&self, field: &str) -> u64 {
        figure(self.pid, "status", field).unwrap_or_else(|| panic!("{self:?} has no {field}"))
    }
}

/// The number after `FIELD:` in one of a process's files in `/proc`.
pub(crate) fn figure(pid: i32, file: &str, field: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    value.split_whitespace().next()?.parse().ok()
}

/// Each descriptor's path in `/proc`, and what it refers to.
pub fn descriptors(pid: i32) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let target = |path: PathBuf| Some((path.clone(), path.read_link().ok()?.display().to_string()));
    entries.filter_map(|entry| target(entry.path())).collect()
}

/// The processes whose [`MARKER`] is `job`. A zombie has no environment, and so is not among them.
pub fn of_job(job: &str) -> Vec<Process> {
    let inspect = |pid: i32| {
        let environment = fs::read(format!("/proc/{pid}/environ")).ok()?;
        let environment = String::from_utf8_lossy(&environment);
        let variable = |name| {
            environment.split('\0').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
        };
        variable(MARKER).filter(|&value| value == job)?;
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?.trim_end().to_owned();
        Some(Process { pid, name, rank: variable("PMI_RANK").and_then(|rank| rank.parse().ok()) })
    };
    let entries = fs::read_dir("/proc").expect("/proc is mounted").flatten();
    entries.filter_map(|entry| inspect(entry.file_name().to_str()?.parse().ok()?)).collect()
}
