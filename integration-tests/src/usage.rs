//! What a running job takes of the machine.

use std::os::unix::fs::MetadataExt;

use crate::Job;
use crate::processes::{descriptors, figure};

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
        for (path, target) in descriptors(self.launcher_pid()) {
            if let Some(file) = path.metadata().ok().filter(|it| it.is_file() && it.nlink() == 0) {
                let in_memory = target.starts_with("/memfd:");
                *if in_memory { &mut usage.log } else { &mut usage.disk } += file.blocks() * 512;
            }
        }
        let private = |pid| Some(figure(pid, "smaps_rollup", "Pss_Anon")? << 10);
        usage.processes = self.processes().iter().filter_map(|process| private(process.pid)).sum();
        usage
    }
}
