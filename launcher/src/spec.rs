//! What the user asked for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use undying_hosts::{Layout, Network};
use undying_protocol::launch::{Binding, Launch, Program};

use crate::{Fault, Labels, OnDivergence, Toolkit, Transport};

/// The most ranks on one host.
pub const MAX_RANKS: u32 = 4096;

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
    /// The mean time between random kills, and their seed.
    pub mtbf: Option<Duration>,
    pub seed: u64,
    /// A rank or daemon that has been stopped for this long is restarted.
    pub hang_timeout: Option<Duration>,
    /// Where to leave a [`crate::Tally`].
    pub tally: Option<PathBuf>,
    pub job_dir: Option<PathBuf>,
    /// Take durable images. An interval, or Slurm, turns them on as well.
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
        self.images || self.checkpoint_every.is_some() || std::env::var_os("SLURM_JOB_ID").is_some()
    }

    /// The commands as one list of words, for people to read.
    pub(crate) fn command(&self) -> Vec<OsString> {
        let words = |it: &Program| [std::slice::from_ref(&it.executable), &it.arguments].concat();
        self.programs.iter().map(words).collect::<Vec<_>>().join(&OsString::from(":"))
    }

    /// What the ranks are started from. It also raises the limit on open files for our own use.
    pub(crate) fn launch(&self) -> Launch {
        let mut programs = self.programs.clone();
        for program in &mut programs {
            crate::program::anchor(program);
            self.toolkit.iter().for_each(|toolkit| toolkit.preload_into(program));
        }
        Launch { programs, binding: self.binding, open_files: raise_open_files() }
    }
}
