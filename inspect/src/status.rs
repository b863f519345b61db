//! `undying status`: the user's running jobs, and the ranks of one of them.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use undying_log::{Host, Role};
use undying_os::{machine, process};
use undying_record::{Activity, RankState, observe};
use undying_tether::registry::{self, RunningJob};

use crate::text::{self, or_dash, size};
use crate::views::brief_wait;
use crate::{Error, Format};

const REFRESH: Duration = Duration::from_millis(500);

pub(crate) fn running_in(job_dir: &Path) -> Option<RunningJob> {
    let job_dir = job_dir.canonicalize().ok()?;
    registry::running().into_iter().find(|job| job.job_dir == job_dir)
}

pub(crate) fn attach(job: &RunningJob) -> Result<Arc<Host>, Error> {
    let mut host = job.attach(Role::Observer)?;
    host.on_loss = Host::give_up;
    Ok(Arc::new(host))
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

fn age(host: &Host) -> Duration {
    (UNIX_EPOCH + Duration::from_nanos(host.settings.started_ns)).elapsed().unwrap_or_default()
}

fn job_json(job: &RunningJob, host: &Host) -> Value {
    json!({
        "id": job.id,
        "launcher_pid": job.launcher,
        "size": host.settings.ranks,
        "seconds": age(host).as_secs_f64(),
        "directory": job.directory.to_string_lossy(),
        "job_dir": job.job_dir.to_string_lossy(),
        "command": job.command,
    })
}

/// Lists the jobs that this user is running on this host.
pub fn list(format: Format, out: &mut dyn Write) -> Result<(), Error> {
    // A job may end while it is being listed.
    let jobs = registry::running().into_iter().filter_map(|job| Some((attach(&job).ok()?, job)));
    if format == Format::Json {
        let jobs: Vec<_> = jobs.map(|(host, job)| job_json(&job, &host)).collect();
        return Ok(text::write_document(out, json!({ "jobs": jobs }))?);
    }
    let row = |(host, job): (Arc<Host>, RunningJob)| {
        let (ranks, age) = (host.settings.ranks.to_string(), text::duration(age(&host)));
        [
            job.id,
            job.launcher.to_string(),
            ranks,
            age,
            job.job_dir.display().to_string(),
            job.command,
        ]
    };
    let rows: Vec<_> = jobs.map(row).collect();
    if rows.is_empty() {
        return Ok(writeln!(out, "No job of yours is running on this host.")?);
    }
    Ok(text::table(out, ["JOB", ">LAUNCHER", ">RANKS", ">AGE", "JOB DIRECTORY", "COMMAND"], rows)?)
}

struct Row {
    state: RankState,
    name: &'static str,
}

impl Row {
    fn new(state: RankState) -> Row {
        let stat = machine::read(format!("/proc/{}/stat", state.pid));
        let letter = stat.rsplit_once(") ").and_then(|(_, fields)| fields.chars().next());
        let name = match (state.activity, letter) {
            (Activity::Finished, _) => "finished",
            (_, Some('T' | 't')) => "stopped",
            (Activity::Starting, _) => "starting",
            (Activity::Replaying, _) => "replaying",
            (_, None | Some('Z')) => "exited",
            (Activity::Running, _) => "running",
            (Activity::Waiting, _) => "waiting",
            (Activity::Polling, _) => "polling",
        };
        Row { state, name }
    }

    /// Sends and receives done again, and how many there are to do.
    fn replay(&self) -> Option<(u64, u64)> {
        let total = self.state.sends + self.state.receives;
        (self.state.activity == Activity::Replaying)
            .then_some((self.state.replayed.min(total), total))
    }

    fn json(&self, host_name: &str) -> Value {
        let state = &self.state;
        json!({
            "rank": state.rank,
            "pid": state.pid,
            "host": host_name,
            "state": self.name,
            "incarnation": state.incarnation,
            "replay": self.replay().map(|(done, total)| json!({ "done": done, "total": total })),
            "sent": state.sends,
            "received": state.receives,
            "log_memory_bytes": state.log_memory,
            "log_disk_bytes": state.log_disk,
            "snapshot_age_seconds": text::seconds(state.snapshot_age),
            "waits_for": state.wait.as_ref().and_then(brief_wait),
        })
    }

    fn cells(&self, host_name: &str) -> [String; 10] {
        let state = &self.state;
        [
            state.rank.to_string(),
            state.pid.to_string(),
            host_name.into(),
            self.name.into(),
            state.incarnation.to_string(),
            or_dash(self.replay(), |(done, total)| format!("{}%", 100 * done / total.max(1))),
            size(state.log_memory),
            size(state.log_disk),
            or_dash(state.snapshot_age, text::duration),
            state.wait.as_ref().and_then(brief_wait).unwrap_or_default(),
        ]
    }
}

fn rows(host: &Arc<Host>) -> Vec<Row> {
    host.ranks().map(|rank| Row::new(observe(host, rank))).collect()
}

fn write_table(job: &RunningJob, host: &Host, rows: &[Row], out: &mut dyn Write) -> io::Result<()> {
    let (age, name) = (text::duration(age(host)), host_name());
    writeln!(out, "Job {}, running for {age}: {}", job.id, text::printable(&job.command))?;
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
    text::table(out, headings, rows.iter().map(|row| row.cells(&name)))
}

/// Shows the ranks of the job with this id, launcher pid or job directory, as they are now.
pub fn show(name: &str, format: Format, out: &mut dyn Write) -> Result<(), Error> {
    let job = registry::find(Some(name))?;
    let host = attach(&job)?;
    if format == Format::Text {
        return Ok(write_table(&job, &host, &rows(&host), out)?);
    }
    let (mut document, name) = (job_json(&job, &host), host_name());
    document["ranks"] = rows(&host).iter().map(|row| row.json(&name)).collect();
    Ok(text::write_document(out, document)?)
}

/// Redraws the table on a terminal until the job ends.
pub fn watch(name: &str, out: &mut dyn Write) -> Result<(), Error> {
    let job = registry::find(Some(name))?;
    let (host, mut drawn) = (attach(&job)?, 0);
    while process::is_alive(job.launcher) {
        let window = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_row > 4);
        let (height, width) = window.map_or((24, 120), |it| (it.ws_row.into(), it.ws_col.into()));
        // If they do not all fit, those in trouble come first.
        let mut rows = rows(&host);
        let hidden = rows.len().saturating_sub(height - 4);
        rows.sort_by_key(|row| ["running", "waiting", "polling"].contains(&row.name));
        rows.truncate(rows.len() - hidden);
        rows.sort_by_key(|row| row.state.rank);
        let mut screen = Vec::new();
        write_table(&job, &host, &rows, &mut screen)?;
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
