//! The views of `undying inspect`. None writes to the job's directory.

mod events;
mod messages;
mod report;
mod stuck;
mod summary;
mod trace;
mod verify;

use std::io::Write;
use std::path::Path;

pub use messages::Filter;
use undying_launcher::{RunningJob, say};

use crate::damage::Harm;
use crate::record::Record;
use crate::{Error, Format};

/// Other views list only this much of the damage that they meet.
const WARNINGS: usize = 5;

pub enum View {
    Summary,
    Messages(Filter),
    Events { rank: Option<u32> },
    Verify,
    Stuck,
    Trace,
    Report,
}

/// Fails if there is nothing to show.
pub fn check(job_dir: &Path) -> Result<(), Error> {
    Record::open(job_dir).map(drop)
}

/// Writes a view to `out`, and returns the exit code. `is_terminal` says what `out` is.
pub fn show(
    job_dir: &Path,
    view: View,
    format: Format,
    out: &mut dyn Write,
    is_terminal: bool,
) -> Result<u8, Error> {
    if matches!(view, View::Stuck)
        && let Some(job) = RunningJob::in_directory(job_dir)
    {
        return stuck::show_running(&job, format, out).map(|()| 0);
    }
    let record = Record::open(job_dir)?;
    match view {
        View::Summary => summary::show(&record, format, out)?,
        View::Messages(filter) => messages::show(&record, &filter, format, out, !is_terminal)?,
        View::Events { rank } => events::show(&record, rank, format, out, !is_terminal)?,
        View::Verify => return Ok(verify::show(&record, format, out)?),
        View::Stuck => stuck::show(&record, format, out)?,
        View::Trace => trace::show(&record, out)?,
        View::Report => report::show(&record, format, out)?,
    }
    out.flush()?;
    let damage = record.damage();
    damage.iter().take(WARNINGS).for_each(|damage| say(damage.to_string()));
    if !damage.is_empty() {
        say("only what is readable is shown; `verify` checks everything");
    }
    Ok(damage.iter().any(|damage| damage.harm == Harm::NewerFormat).into())
}
