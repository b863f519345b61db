//! `undying inspect`.

use std::fs::OpenOptions;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::{Args, Subcommand};
use undying_inspect::{Call, Error, Filter, Format, View};
use undying_launcher::say;

use crate::{USAGE, values};

#[derive(Args)]
#[command(
    subcommand_value_name = "VIEW",
    subcommand_help_heading = "Views",
    after_help = "Examples:\n  undying inspect job stuck\n  undying inspect job messages --rank 3 --tag 7\n  undying inspect job report > report.html"
)]
pub struct Options {
    /// What a job left that failed, was stopped or ran with --record.
    job_dir: PathBuf,

    #[command(subcommand)]
    view: Option<Choice>,

    /// For scripts.
    #[arg(long, global = true)]
    json: bool,

    /// Write to this file instead of standard output.
    #[arg(long, short, global = true, value_name = "FILE")]
    output: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Choice {
    /// Ranks, traffic, checkpoints, and each failure with its cause and cost. The default.
    #[command(
        after_help = "Examples:\n  undying inspect job summary\n  undying inspect job summary --json"
    )]
    Summary,
    /// The messages, with the start of each payload.
    #[command(
        after_help = "Examples:\n  undying inspect job messages --from 0 --to 1 --tag 7\n  undying inspect job messages --collective bcast --hex"
    )]
    Messages(MessageOptions),
    /// Restarts, snapshots, checkpoints, trims and determinants.
    #[command(after_help = "Examples:\n  undying inspect job events --rank 2")]
    Events {
        /// Only those of this rank, and of the whole job.
        #[arg(long, value_name = "R")]
        rank: Option<u32>,
    },
    /// Check every checksum, and that the ranks' logs agree. Exits 1 on damage.
    #[command(after_help = "Examples:\n  undying inspect job verify")]
    Verify,
    /// What each rank waits for, and why it does not come. Also for a job that is running.
    #[command(after_help = "Examples:\n  undying inspect job stuck")]
    Stuck,
    /// A timeline for ui.perfetto.dev, with an arrow for each message.
    #[command(after_help = "Examples:\n  undying inspect job trace -o trace.json")]
    Trace,
    /// One HTML page with a timeline, the traffic between ranks and the log's size.
    #[command(after_help = "Examples:\n  undying inspect job report -o report.html")]
    Report,
}

#[derive(Args)]
struct MessageOptions {
    /// Those that this rank sent or was sent.
    #[arg(long, value_name = "R")]
    rank: Option<u32>,
    /// Those with this rank at their other end.
    #[arg(long, value_name = "R")]
    peer: Option<u32>,
    /// Those that this rank sent.
    #[arg(long, value_name = "R")]
    from: Option<u32>,
    /// Those that were sent to this rank.
    #[arg(long, value_name = "R")]
    to: Option<u32>,
    /// Point-to-point messages with this tag.
    #[arg(long)]
    tag: Option<i32>,
    /// world, self, or the 8 digits that the COMM column shows.
    #[arg(long, visible_alias = "communicator", value_parser = communicator)]
    comm: Option<String>,
    /// The steps of a collective, such as bcast or MPI_Allreduce.
    #[arg(long, value_name = "NAME", value_parser = collective)]
    collective: Option<Call>,
    /// N, or FIRST..LAST with both ends included and either left out. Each pair of ranks counts from 0.
    #[arg(long, visible_alias = "seq", value_name = "RANGE", default_value = "..", hide_default_value = true, value_parser = sequences)]
    sequence: RangeInclusive<u64>,
    /// How much of each payload to show.
    #[arg(long, value_name = "SIZE", default_value = "64", value_parser = values::size)]
    bytes: u64,
    /// Show payloads in hexadecimal, whatever their datatype.
    #[arg(long)]
    hex: bool,
}

fn communicator(text: &str) -> Result<String, String> {
    let lower = text.to_lowercase();
    let name = lower.strip_prefix("mpi_comm_").unwrap_or(&lower);
    let is_hash = name.len() == 8 && name.bytes().all(|digit| digit.is_ascii_hexdigit());
    let is_known = is_hash || ["world", "self"].contains(&name);
    is_known.then(|| name.into()).ok_or("it should be world, self, or 8 hexadecimal digits".into())
}

fn collective(text: &str) -> Result<Call, String> {
    let short = |name: &str| name.to_lowercase().trim_start_matches("mpi_").to_owned();
    Call::all().find(|call| short(call.name()) == short(text)).ok_or_else(|| {
        let names: Vec<_> = Call::all().map(|call| short(call.name())).collect();
        format!("it should be one of {}", names.join(", "))
    })
}

fn sequences(text: &str) -> Result<RangeInclusive<u64>, String> {
    let (first, last) = text.split_once("..").filter(|_| !text.is_empty()).unwrap_or((text, text));
    let end = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
    let range = end(first, 0).zip(end(last, u64::MAX)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or("it should look like 5, 5..9, 5.. or ..9".into())
}

impl From<Choice> for View {
    fn from(choice: Choice) -> View {
        match choice {
            Choice::Summary => View::Summary,
            Choice::Messages(options) => View::Messages(Filter {
                rank: options.rank,
                peer: options.peer,
                from: options.from,
                to: options.to,
                tag: options.tag,
                communicator: options.comm,
                collective: options.collective,
                sequences: options.sequence,
                bytes: options.bytes as usize,
                hex: options.hex,
            }),
            Choice::Events { rank } => View::Events { rank },
            Choice::Verify => View::Verify,
            Choice::Stuck => View::Stuck,
            Choice::Trace => View::Trace,
            Choice::Report => View::Report,
        }
    }
}

pub fn format(json: bool) -> Format {
    if json { Format::Json } else { Format::Text }
}

pub fn exit_code(outcome: Result<u8, Error>) -> u8 {
    match outcome {
        Ok(code) => code,
        Err(error) if error.is_broken_pipe() => 0,
        Err(error) => {
            say(error.to_string());
            if matches!(error, Error::NoSuchRank { .. }) { USAGE } else { 1 }
        }
    }
}

pub fn write_to(
    sink: impl Write,
    write: impl FnOnce(&mut dyn Write) -> Result<u8, Error>,
) -> Result<u8, Error> {
    let mut out = BufWriter::new(sink);
    let code = write(&mut out)?;
    Ok(out.flush().map(|()| code)?)
}

/// The file holds payloads and arguments, so it is as private as the job's directory.
fn create_outside(path: &Path, job_dir: &Path) -> io::Result<std::fs::File> {
    let path = std::path::absolute(path)?;
    let parent = path.parent().and_then(|parent| parent.canonicalize().ok());
    if parent.zip(job_dir.canonicalize().ok()).is_some_and(|(parent, job)| parent.starts_with(job))
    {
        return Err(io::Error::other(format!(
            "{path:?} is inside the job's directory; name another file with -o"
        )));
    }
    let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path);
    file.map_err(|error| io::Error::other(format!("{path:?}: {error}")))
}

pub fn run(Options { job_dir, view, json, output }: Options) -> u8 {
    let (view, is_terminal) = (view.map_or(View::Summary, View::from), io::stdout().is_terminal());
    // Nobody wants these two on a terminal.
    let default = match view {
        View::Trace if is_terminal => Some("undying-trace.json"),
        View::Report if is_terminal && !json => Some("undying-report.html"),
        _ => None,
    };
    let show = || {
        let Some(path) = output.or(default.map(PathBuf::from)) else {
            let write = |out: &mut dyn Write| {
                undying_inspect::show(&job_dir, view, format(json), out, is_terminal)
            };
            return write_to(io::stdout().lock(), write);
        };
        undying_inspect::check(&job_dir)?;
        let write =
            |out: &mut dyn Write| undying_inspect::show(&job_dir, view, format(json), out, false);
        write_to(create_outside(&path, &job_dir)?, write)
            .inspect(|_| say(format!("wrote {}", path.display())))
    };
    exit_code(show())
}
