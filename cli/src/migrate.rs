//! `undying migrate`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use undying_launcher::{Error, Move, say};

#[derive(Args)]
#[command(
    group = ArgGroup::new("what").required(true),
    after_help = "Examples:\n  undying migrate job --rank 3 --to n4\n  undying migrate job --drain n2"
)]
pub struct Options {
    job_dir: PathBuf,

    /// The rank to move.
    #[arg(long, value_name = "R", group = "what", requires = "to")]
    rank: Option<u32>,

    /// Move every rank off this host.
    #[arg(long, value_name = "HOST", group = "what")]
    drain: Option<String>,

    /// Where to: a host of the job, or a new one [default for --drain: a spare, or else the other hosts]
    #[arg(long, value_name = "HOST")]
    to: Option<String>,
}

pub fn run(Options { job_dir, rank, drain, to }: Options) -> Result<u8, Error> {
    let request = match drain {
        Some(host) => Move::Drain { host, to },
        None => rank.zip(to).map(|(rank, to)| Move::Rank { rank, to }).expect("clap requires both"),
    };
    say(undying_launcher::migrate(&job_dir, request)?);
    Ok(0)
}
