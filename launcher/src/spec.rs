//! What the user asked for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use undying_hosts::{Layout, Network};
use undying_protocol::launch::{Binding, Launch, Program};

use crate::error::During;
use crate::{Error, Fault, Labels, OnDivergence, Toolkit, Transport};

/// The most ranks in a job.
pub const MAX_RANKS: u32 = 4096;
const HOST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub struct JobSpec {
    pub ranks: u32,
    pub layout: Layout,
    pub network: Network,
    /// At least one. Their ranks add up to the job's.
    pub programs: Vec<Program>,
    pub binding: Option<Binding>,
    pub labels: Labels,
    /// The library to preload. A Rust program that links the runtime needs none.
    pub toolkit: Option<Toolkit>,
    pub transport: Transport,
    pub on_divergence: OnDivergence,
    pub faults: Vec<Fault>,
    /// Hosts to kill, and when.
    pub host_faults: Vec<(String, Duration)>,
    /// How long a host may be silent before it counts as lost.
    pub host_timeout: Option<Duration>,
    /// The mean time between random kills, and their seed.
    pub mtbf: Option<Duration>,
    pub seed: u64,
    /// A rank or daemon that has been stopped for this long is restarted.
    pub hang_timeout: Option<Duration>,
    /// Where to leave a [`crate::Tally`].
    pub tally: Option<PathBuf>,
    pub job_dir: Option<PathBuf>,
    /// Take durable images. An interval, several hosts or Slurm turns them on as well.
    pub images: bool,
    pub checkpoint_every: Option<Duration>,
    /// Keep every message in the job directory.
    pub record: bool,
    pub scratch: Option<PathBuf>,
    /// Bytes for each rank. The defaults follow the machine.
    pub log_memory: Option<u64>,
    pub log_disk: Option<u64>,
    pub strategies: crate::strategies::Wishes,
}

/// Returns the soft limit as it was.
pub(crate) fn raise_open_files() -> Option<u64> {
    let limit = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    limit.current
}

impl JobSpec {
    pub(crate) fn takes_images(&self) -> bool {
        let is_on_cluster = !self.layout.is_local() || std::env::var_os("SLURM_JOB_ID").is_some();
        self.images || self.checkpoint_every.is_some() || is_on_cluster
    }

    pub(crate) fn host_timeout(&self) -> Duration {
        self.host_timeout.unwrap_or(HOST_TIMEOUT)
    }

    /// How much of each output stream is kept, to compare a replay with.
    pub(crate) fn history_limit(&self, scratch: &Path) -> u64 {
        self.log_disk.unwrap_or_else(|| disk_share(scratch, self.ranks.into()))
    }

    /// The commands as one list of words, for people to read.
    pub(crate) fn command(&self) -> Vec<OsString> {
        let words = |it: &Program| [std::slice::from_ref(&it.executable), &it.arguments].concat();
        self.programs.iter().map(words).collect::<Vec<_>>().join(&OsString::from(":"))
    }

    /// What the ranks are started from. It also raises the limit on open files for our own use.
    pub(crate) fn launch(&self) -> Launch {
        let mut programs = self.programs.clone();
        programs.iter_mut().for_each(crate::program::anchor);
        Launch { programs, binding: self.binding, open_files: raise_open_files() }
    }
}

pub(crate) fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

pub(crate) fn using_scratch(scratch: &Path) -> String {
    format!("use {scratch:?} for scratch files; name a directory with --scratch")
}

/// This host's directory for scratch files.
pub(crate) fn scratch(chosen: Option<&Path>) -> Result<PathBuf, Error> {
    let scratch = chosen.map_or_else(std::env::temp_dir, Path::to_owned);
    std::path::absolute(&scratch).during(using_scratch(&scratch))
}

/// The default of `--log-disk`.
pub(crate) fn disk_share(scratch: &Path, ranks: u64) -> u64 {
    rustix::fs::statvfs(scratch).map_or(0, |disk| disk.f_bavail * disk.f_frsize) / 2 / ranks
}
