//! What a running job takes of the machine.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::Job;

/// Bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The log's shared memory.
    pub log: u64,
    /// The launcher's files that have no name, the spill file among them.
    pub disk: u64,
    /// The private memory of every process, snapshots included. A page that forks share counts once.
    pub processes: u64,
}

impl Usage {
    pub fn total(self) -> u64 {
        self.log + self.disk + self.processes
    }

    pub fn max(self, other: Usage) -> Usage {
        Usage {
            log: self.log.max(other.log),
            disk: self.disk.max(other.disk),
            processes: self.processes.max(other.processes),
        }
    }
}

impl Job {
    pub fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        for entry in fs::read_dir(format!("/proc/{}/fd", self.launcher_pid()))
            .into_iter()
            .flatten()
            .flatten()
        {
            let (Ok(target), Ok(file)) = (entry.path().read_link(), fs::metadata(entry.path()))
            else {
                continue;
            };
            if file.is_file() && file.nlink() == 0 {
                let in_memory = target.to_string_lossy().starts_with("/memfd:");
                *if in_memory { &mut usage.log } else { &mut usage.disk } += file.blocks() * 512;
            }
        }
        let private = |pid| {
            let table = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            let line = table.lines().find_map(|line| line.strip_prefix("Pss_Anon:"))?;
            Some(line.split_whitespace().next()?.parse::<u64>().ok()? << 10)
        };
        usage.processes = self.processes().iter().filter_map(|process| private(process.pid)).sum();
        usage
    }
}
