//! What the user asked for.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use undying_hosts::{Layout, Network};

use crate::{Fault, OnDivergence, Toolkit, Transport};

/// The most ranks on one host.
pub const MAX_RANKS: u32 = 4096;

#[derive(Debug, Default)]
pub struct JobSpec {
    pub ranks: u32,
    pub layout: Layout,
    pub network: Network,
    pub program: OsString,
    pub arguments: Vec<OsString>,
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
}

impl JobSpec {
    pub(crate) fn takes_images(&self) -> bool {
        self.images || self.checkpoint_every.is_some() || std::env::var_os("SLURM_JOB_ID").is_some()
    }
}
