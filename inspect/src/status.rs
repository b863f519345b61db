//! `undying status`: the user's running jobs, and the ranks of one of them.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use undying_launcher::RunningJob;
use undying_record::{Activity, RankState, Sighting};

use crate::text::{self, or_dash, size};
use crate::{Error, Format, waits};

const REFRESH: Duration = Duration::from_millis(500);

fn job_json(job: &RunningJob) -> Value {
    let listing = &job.listing;
    json!({
        "id": listing.id,
        "launcher_pid": listing.launcher,
        "size": listing.ranks,
        "seconds": job.age().as_secs_f64(),
        "directory": listing.directory.to_string_lossy(),
        "job_dir": listing.job_dir.to_string_lossy(),
        "command": listing.command,
    })
}

/// Lists the jobs that this user is running on this host.
pub fn list(format: Format, out: &mut dyn Write) -> Result<(), Error> {
    if format == Format::Json {
        let jobs: Vec<_> = RunningJob::all().map(|job| job_json(&job)).collect();
        return Ok(text::write_document(out, json!({ "jobs": jobs }))?);
    }
    let row = |job: RunningJob| {
        let (age, it) = (text::duration(job.age()), job.listing);
        let job_dir = it.job_dir.display().to_string();
        [it.id, it.launcher.to_string(), it.ranks.to_string(), age, job_dir, it.command]
    };
    let rows: Vec<_> = RunningJob::all().map(row).collect();
    if rows.is_empty() {
        return Ok(writeln!(out, "No job of yours is running on this host.")?);
    }
    Ok(text::table(out, ["JOB", ">LAUNCHER", ">RANKS", ">AGE", "JOB DIRECTORY", "COMMAND"], rows)?)
}

struct Row {
    host: String,
    state: RankState,
    name: &'static str,
}

impl Row {
    fn new(Sighting { host, state, process }: Sighting) -> Row {
        let name = match (state.activity, process) {
            (Activity::Finished, _) => "finished",
            (_, Some('T' | 't')) => "stopped",
            (Activity::Starting, _) => "starting",
            (Activity::Replaying, _) => "replaying",
            (_, None | Some('Z')) => "exited",
            (Activity::Running, _) => "running",
            (Activity::Waiting, _) => "waiting",
            (Activity::Polling, _) => "polling",
        };
        Row { host, state, name }
    }

    /// Sends and receives done again, and how many there are to do.
    fn replay(&self) -> Option<(u64, u64)> {
        let total = self.state.sends + self.state.receives;
        (self.state.activity == Activity::Replaying)
            .then_some((self.state.replayed.min(total), total))
    }

    fn json(&self) -> Value {
        let state = &self.state;
        json!({
            "rank": state.rank,
            "pid": state.pid,
            "host": self.host,
            "state": self.name,
            "incarnation": state.incarnation,
            "replay": self.replay().map(|(done, total)| json!({ "done": done, "total": total })),
            "sent": state.sends,
            "received": state.receives,
            "log_memory_bytes": state.log_memory,
            "log_disk_bytes": state.log_disk,
            "snapshot_age_seconds": text::seconds(state.snapshot_age),
            "waits_for": state.wait.as_ref().and_then(waits::brief),
        })
    }

    fn cells(&self) -> [String; 10] {
        let state = &self.state;
        [
            state.rank.to_string(),
            state.pid.to_string(),
            self.host.clone(),
            self.name.into(),
            state.incarnation.to_string(),
            or_dash(self.replay(), |(done, total)| format!("{}%", 100 * done / total.max(1))),
            size(state.log_memory),
            size(state.log_disk),
            or_dash(state.snapshot_age, text::duration),
            state.wait.as_ref().and_then(waits::brief).unwrap_or_default(),
        ]
    }
}

fn rows(job: &RunningJob) -> Result<Vec<Row>, Error> {
    Ok(job.survey()?.into_iter().map(Row::new).collect())
}

fn write_table(job: &RunningJob, rows: &[Row], out: &mut dyn Write) -> io::Result<()> {
    let (age, command) = (text::duration(job.age()), text::printable(&job.listing.command));
    writeln!(out, "Job {}, running for {age}: {command}", job.listing.id)?;
    let headings = [
        ">RANK",
        ">PID",
        "HOST",
        "STATE",
        ">INCARNATION",
        ">REPLAY",
        ">LOG",
        ">SPILLED",
        ">SNAPSHOT AGE",
        "WAITS FOR",
    ];
    text::table(out, headings, rows.iter().map(Row::cells))
}

/// Shows the ranks of the job with this id, launcher pid or job directory, as they are now.
pub fn show(name: &str, format: Format, out: &mut dyn Write) -> Result<(), Error> {
    let job = RunningJob::find(Some(name))?;
    if format == Format::Text {
        return Ok(write_table(&job, &rows(&job)?, out)?);
    }
    let mut document = job_json(&job);
    document["ranks"] = rows(&job)?.iter().map(Row::json).collect();
    Ok(text::write_document(out, document)?)
}

/// Redraws the table on a terminal until the job ends.
pub fn watch(name: &str, out: &mut dyn Write) -> Result<(), Error> {
    let (job, mut drawn) = (RunningJob::find(Some(name))?, 0);
    while let Some(mut rows) = rows(&job).ok().filter(|_| job.is_running()) {
        let window = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_row > 4);
        let (height, width) = window.map_or((24, 120), |it| (it.ws_row.into(), it.ws_col.into()));
        // If they do not all fit, those in trouble come first.
        let hidden = rows.len().saturating_sub(height - 4);
        rows.sort_by_key(|row| ["running", "waiting", "polling"].contains(&row.name));
        rows.truncate(rows.len() - hidden);
        rows.sort_by_key(|row| row.state.rank);
        let mut screen = Vec::new();
        write_table(&job, &rows, &mut screen)?;
        if hidden > 0 {
            writeln!(screen, "and {hidden} more; --once lists all")?;
        }
        let screen = String::from_utf8_lossy(&screen);
        write!(out, "{}", "\x1b[A".repeat(std::mem::replace(&mut drawn, screen.lines().count())))?;
        for line in screen.lines() {
            writeln!(out, "\r\x1b[K{}", line.chars().take(width).collect::<String>())?;
        }
        out.flush()?;
        std::thread::sleep(REFRESH);
    }
    Ok(writeln!(out, "The job has ended.")?)
}
