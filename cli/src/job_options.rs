//! The options that more than one command takes for a job.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use undying_launcher::{Binding, JobSpec, Labels, Toolkit, Transport, Unit};

use crate::hosts::HostOptions;
use crate::values;

/// A value that may be `none`. Clap would take a nested `Option` for a value that may be left out.
type Choice<T> = Option<T>;

#[derive(Args)]
pub struct TransportOption {
    /// How messages travel: through shared memory, or through sockets even within a host.
    #[arg(long, default_value = "auto", value_parser = PossibleValuesParser::new(["auto", "tcp"])
        .map(|name| if name == "tcp" { Transport::Tcp } else { Transport::Auto }))]
    pub transport: Transport,
}

/// What `run` and `resume` both take.
#[derive(Args)]
pub struct SharedOptions {
    /// Kill a process, as in rank:2@1.5s, daemon:0@200ms, snapshot:1@5s, host:n2@3s or rank:1@msg:500. Repeatable.
    /// link:1@2s cuts a rank's connections, and rank:1@2s,pause=500ms only stops it for a while.
    #[arg(long, value_name = "WHO@WHEN", value_parser = values::kill)]
    kill: Vec<values::Kill>,

    /// Count a host as lost once it has been silent for this long [default: 5s]
    #[arg(long, value_name = "DURATION", value_parser = values::host_timeout)]
    host_timeout: Option<Duration>,

    /// Kill a random rank or daemon this often, on average.
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    mtbf: Option<Duration>,

    /// Chooses the moments and victims of --mtbf.
    #[arg(long, default_value_t = 1, requires = "mtbf")]
    seed: u64,

    /// Restart a rank or daemon that has been stopped, as by SIGSTOP, for this long.
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    hang_timeout: Option<Duration>,

    #[arg(long, hide = true)]
    tally: Option<PathBuf>,

    /// Write an image of every rank this often, to resume from [default: on several hosts or under Slurm, as their cost allows]
    #[arg(long, value_name = "DURATION", value_parser = values::period)]
    checkpoint_every: Option<Duration>,

    /// Keep every message in the job directory, for `undying inspect` and `undying replay`.
    #[arg(long)]
    record: bool,

    /// A local directory for the log that does not fit in memory [default: the temporary directory]
    #[arg(long, value_name = "DIR")]
    scratch: Option<PathBuf>,

    /// Memory for each rank's log, such as 256MiB [default: its share of a quarter of what is free, up to 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    log_memory: Option<u64>,

    /// Disk for each rank's log [default: its share of half of what is free]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    log_disk: Option<u64>,

    /// Confine each rank to a core, hwthread, numa node or socket, in turn; core:4 gives each four [default: none]
    #[arg(long, value_name = "UNIT", value_parser = values::binding)]
    bind_to: Option<Choice<Binding>>,

    #[arg(long, hide = true, value_parser = clap::value_parser!(u32).range(1..))]
    cpus_per_rank: Option<u32>,

    /// Begin each line of output with its rank, as in `[3] `. Also -l.
    #[arg(long)]
    prepend_rank: bool,

    /// Begin each line of output as Open MPI does, as in `[1,3]<stdout>: `.
    #[arg(long, overrides_with = "prepend_rank")]
    tag_output: bool,

    /// Stop the job after this long, with exit code 124. A bare number is seconds [default: $MPIEXEC_TIMEOUT]
    #[arg(long, value_name = "DURATION", value_parser = values::seconds)]
    pub timeout: Option<Duration>,

    #[command(flatten)]
    pub hosts: HostOptions,
}

impl SharedOptions {
    pub fn into_spec(self, toolkit: Option<Toolkit>) -> JobSpec {
        let implied = self.cpus_per_rank.map(|width| Binding { unit: Unit::Core, width });
        let widen = |it: Binding| Binding { width: self.cpus_per_rank.unwrap_or(it.width), ..it };
        JobSpec {
            binding: self.bind_to.unwrap_or(implied).map(widen),
            labels: match (self.tag_output, self.prepend_rank) {
                (true, _) => Labels::Tag,
                (_, true) => Labels::Rank,
                _ => Labels::None,
            },
            toolkit,
            network: self.hosts.network(),
            faults: self.kill.iter().filter_map(values::Kill::of_process).collect(),
            host_faults: self.kill.iter().filter_map(values::Kill::of_host).collect(),
            host_timeout: self.host_timeout,
            mtbf: self.mtbf,
            seed: self.seed,
            hang_timeout: self.hang_timeout,
            tally: self.tally,
            checkpoint_every: self.checkpoint_every,
            record: self.record,
            scratch: self.scratch,
            log_memory: self.log_memory,
            log_disk: self.log_disk,
            ..JobSpec::default()
        }
    }
}
