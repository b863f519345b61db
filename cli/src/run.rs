//! `undying run` and `undying resume`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, value_parser};
use undying_hosts::{HostChoice, Layout, Reach};
use undying_launcher::{During, Error, JobSpec, MAX_RANKS, OnDivergence, Program, Toolkit, say};

use crate::job_options::{SharedOptions, TransportOption};
use crate::output::print;
use crate::{BUNDLE, values};

type Variable = (OsString, OsString);

/// What each program of a job may have for itself.
#[derive(Args)]
pub struct ProgramOptions {
    /// How many ranks to start [default: one for each slot of the hosts or the Slurm allocation]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    ranks: Option<u32>,

    /// Set a variable for this program. Repeatable.
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(values::variable))]
    env: Vec<Variable>,

    /// Start this program in another directory.
    #[arg(long, value_name = "DIR")]
    wdir: Option<PathBuf>,

    /// The program and its arguments. `: -n N PROG` adds another program to the job.
    #[arg(required = true, trailing_var_arg = true, value_name = "PROG")]
    command: Vec<OsString>,
}

/// What follows a `:`.
#[derive(Parser)]
pub struct LaterProgram {
    #[command(flatten)]
    options: ProgramOptions,
    #[arg(long)]
    hosts: Vec<String>,
}

#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    first: ProgramOptions,

    #[arg(skip)]
    pub later: Vec<LaterProgram>,

    /// Set a variable for every program. Repeatable.
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(values::variable))]
    genv: Vec<Variable>,

    #[command(flatten)]
    transport: TransportOption,

    /// When a replay differs from the first run: restart the whole job, or, if only the contents
    /// of a message or a write differ, go on. That suits programs that send uninitialised padding.
    #[arg(long, value_name = "ACTION", default_value = "restart", value_parser = PossibleValuesParser::new(["restart", "continue"])
        .map(|name| if name == "continue" { OnDivergence::Continue } else { OnDivergence::Restart }))]
    on_divergence: OnDivergence,

    /// Where the job keeps its checkpoints, and the earlier contents of the files that it changes [default: .undying/JOB_ID]
    #[arg(long, value_name = "DIR")]
    job_dir: Option<PathBuf>,

    /// Run the program on its own MPI library, over our PMI server. A failure restarts the whole job.
    #[arg(long, conflicts_with_all = ["transport", "on_divergence", "record", "hang_timeout", "tally", "checkpoint_every", "strategy", "port_range"])]
    native: bool,

    /// With --native: this many ranks connect from each process that -n counts.
    #[arg(long, value_name = "N", default_value_t = 1, requires = "native", value_parser = value_parser!(u32).range(1..=i64::from(MAX_RANKS)))]
    ranks_per_proc: u32,

    /// Print one `RANK HOST` line for each rank, and stop.
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    strategies: crate::strategies::Options,

    #[command(flatten)]
    shared: SharedOptions,
}

#[derive(Args)]
pub struct ResumeOptions {
    job_dir: PathBuf,

    /// Put the job's files back as it found them, and run it from the start.
    #[arg(long)]
    from_start: bool,

    #[command(flatten)]
    shared: SharedOptions,
}

impl ProgramOptions {
    fn into_program(mut self, ranks: u32, common: &[Variable]) -> Result<Program, Error> {
        let enter = |directory: PathBuf| {
            directory.join(".").canonicalize().during(format!("enter the directory {directory:?}"))
        };
        Ok(Program {
            environment: [common, &self.env].concat(),
            directory: self.wdir.map(enter).transpose()?.map(Into::into),
            ..Program::new(ranks, self.command.remove(0), self.command)
        })
    }
}

impl RunOptions {
    /// Each program's ranks, and where they go.
    fn place(&self, hosts: &HostChoice) -> Result<(Vec<u32>, Layout), Error> {
        let first = self.first.ranks.or_else(|| match self.later.is_empty() {
            true => hosts.default_ranks(),
            false => Some(1),
        });
        let unknown =
            || Error::Usage("say how many ranks with -n N, or name hosts (see --help)".into());
        let mut parts = vec![(first.ok_or_else(unknown)?, None)];
        for LaterProgram { options, hosts } in &self.later {
            parts.push((options.ranks.unwrap_or(1), crate::hosts::list(hosts).transpose()?));
        }
        let counts: Vec<_> = parts.iter().map(|&(ranks, _)| ranks).collect();
        match counts.iter().copied().fold(0, u32::saturating_add) {
            ..=MAX_RANKS => Ok((counts, hosts.layout_of_parts(parts)?)),
            ranks => Err(Error::Usage(format!("a job has at most {MAX_RANKS} ranks, not {ranks}"))),
        }
    }

    fn into_spec(
        self,
        counts: Vec<u32>,
        layout: Layout,
        toolkit: Option<Toolkit>,
    ) -> Result<JobSpec, Error> {
        let each = [self.first].into_iter().chain(self.later.into_iter().map(|it| it.options));
        let programs =
            each.zip(&counts).map(|(options, &ranks)| options.into_program(ranks, &self.genv));
        Ok(JobSpec {
            ranks: counts.iter().sum(),
            programs: programs.collect::<Result<_, _>>()?,
            layout,
            transport: self.transport.transport,
            on_divergence: self.on_divergence,
            job_dir: self.job_dir,
            strategies: self.strategies.into(),
            ..self.shared.into_spec(toolkit)
        })
    }
}

fn point_out_no_kill(hosts: &HostChoice) {
    let has_several = hosts.allocation.as_ref().is_some_and(|it| it.node_count() > 1);
    if has_several && hosts.reach != Some(Reach::Here) && !undying_hosts::sees_no_kill() {
        say(
            "no --no-kill was found on salloc or in an #SBATCH line; unless sbatch was given it, Slurm ends the job when a node fails",
        );
    }
}

/// `--timeout`, or the variable that other launchers read.
fn time_limit(shared: &SharedOptions) -> Result<Option<Duration>, Error> {
    let variable = std::env::var("MPIEXEC_TIMEOUT").ok().filter(|_| shared.timeout.is_none());
    let inherited = variable.filter(|text| !["", "-1"].contains(&text.as_str()));
    let inherited = inherited.map(|text| values::seconds(&text)).transpose();
    let inherited = inherited.map_err(|why| Error::Usage(format!("MPIEXEC_TIMEOUT: {why}")))?;
    Ok(shared.timeout.or(inherited).filter(|limit| !limit.is_zero()))
}

pub fn run(options: RunOptions) -> Result<u8, Error> {
    let hosts = options.shared.hosts.choice()?;
    let (counts, layout) = options.place(&hosts)?;
    if options.dry_run {
        let lines =
            (0..counts.iter().sum()).map(|rank| format!("{rank} {}\n", layout.host_name(rank)));
        return print(lines.collect::<String>());
    }
    let limit = time_limit(&options.shared)?;
    let (is_native, ranks_per_process) = (options.native, options.ranks_per_proc);
    let toolkit = (!is_native).then(|| BUNDLE.install()).transpose()?;
    let spec = options.into_spec(counts, layout, toolkit)?;
    if !spec.layout.is_local() {
        point_out_no_kill(&hosts);
    }
    undying_launcher::within(limit, || match is_native {
        true => undying_launcher::native::run(spec, ranks_per_process),
        false => undying_launcher::run(spec),
    })
}

pub fn resume(ResumeOptions { job_dir, from_start, shared }: ResumeOptions) -> Result<u8, Error> {
    let (hosts, limit) = (shared.hosts.choice()?, time_limit(&shared)?);
    point_out_no_kill(&hosts);
    let spec = shared.into_spec(Some(BUNDLE.install()?));
    undying_launcher::within(limit, || undying_launcher::resume(&job_dir, from_start, &hosts, spec))
}
