//! `undying kill`.

use std::time::Duration;

use undying_launcher::{Error, RunningJob};

use crate::output::print;
use crate::values;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  undying kill 2\n  undying kill --job 31337 daemon:0")]
pub struct Options {
    /// A rank's number, or rank:N, daemon:N, snapshot:N or link:N.
    who: String,

    /// A job's id, its launcher's pid or its job directory [default: the job started in this directory]
    #[arg(long)]
    job: Option<String>,

    /// Only stop the process, for this long.
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pause: Option<Duration>,
}

pub fn run(options: Options) -> Result<u8, Error> {
    let (blow, rank) = values::blow(&options.who, options.pause).map_err(Error::Usage)?;
    print(format!("{}\n", RunningJob::find(options.job.as_deref())?.strike(blow, rank)?))
}
