//! `events`: what happened to the job, by time, and then each rank's determinants, in their order.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use undying_launcher::words;
use undying_log::archive::Run;
use undying_protocol::Rank;
use undying_protocol::determinant::{Determinant, Fate};
use undying_protocol::stream::StreamId;
use undying_record::format::{Entry, Event};

use crate::history::rung_name;
use crate::record::Record;
use crate::text::{self, JsonList, counted, or_dash, printable, size};
use crate::{Error, Format};

pub struct Line {
    /// Determinants have none.
    pub time: Option<Duration>,
    pub rank: Option<Rank>,
    pub kind: &'static str,
    pub text: String,
    /// An object with the numbers that are in the text.
    pub fields: Value,
}

/// `trimmed` is how much had been trimmed by the event before.
fn describe(Entry { time, event }: Entry, trimmed: &mut u64) -> Option<Line> {
    let (rank, kind, text, fields) = match event {
        Event::Joined { rank, incarnation, pid } => (
            Some(rank),
            if incarnation.0 > 1 { "restart" } else { "start" },
            format!("incarnation {incarnation} joined as pid {pid}"),
            json!({ "incarnation": incarnation, "pid": pid }),
        ),
        Event::Failed { rank, cause, rung, .. } => (
            Some(rank),
            "failure",
            format!("{cause}; rung {rung}, {}", rung_name(rung)),
            json!({ "rung": rung }),
        ),
        Event::Recovered { rank, messages, bytes } => (
            Some(rank),
            "recovery",
            format!("caught up after {} ({})", counted(messages, "message"), size(bytes)),
            json!({ "messages": messages, "bytes": bytes }),
        ),
        Event::DaemonFailed { rank, cause } => {
            (Some(rank), "failure", cause, json!({ "daemon": true }))
        }
        Event::DaemonRecovered { rank } => {
            (Some(rank), "recovery", "its daemon is back".into(), json!({ "daemon": true }))
        }
        Event::Restarted { reason } => {
            (None, "failure", format!("{reason}; rung 4, job"), json!({ "rung": 4 }))
        }
        Event::Snapshot { rank, number } => {
            (Some(rank), "snapshot", format!("number {number}"), json!({ "number": number }))
        }
        Event::Checkpoint { rank, number } => {
            (Some(rank), "checkpoint", format!("number {number}"), json!({ "number": number }))
        }
        Event::LineCommitted { generation } => (
            None,
            "line",
            format!("line {generation} was committed"),
            json!({ "generation": generation }),
        ),
        Event::Log(log) => {
            let bytes = log
                .trimmed
                .checked_sub(std::mem::replace(trimmed, log.trimmed))
                .filter(|&it| it > 0)?;
            let kept = format!("{} in memory and {} on disk", size(log.memory), size(log.disk));
            let fields = json!({ "bytes": bytes, "memory": log.memory, "disk": log.disk });
            (None, "trim", format!("{} of log were let go; it takes {kept}", size(bytes)), fields)
        }
        Event::Placed { host, ranks } => {
            let text = format!("host {host} gets {}", words::list("rank", &ranks));
            (None, "placement", text, json!({ "host": host, "ranks": ranks }))
        }
        Event::Notice(text) => (None, "notice", text, json!({})),
        Event::Stopped { culprit, reason } => (culprit, "stop", reason, json!({})),
        Event::Left(_) | Event::Strategies { .. } => return None,
        Event::Ended { code } => {
            (None, "end", format!("exit code {code}"), json!({ "code": code }))
        }
    };
    Some(Line { time: Some(time), rank, kind, text, fields })
}

/// The events that have a time.
pub fn each_timed(
    record: &Record,
    mut visit: impl FnMut(Line) -> io::Result<()>,
) -> io::Result<()> {
    let mut trimmed = 0;
    record.events(|entry| describe(entry, &mut trimmed).map_or(Ok(()), &mut visit))
}

fn describe_determinant(rank: Rank, determinant: Determinant) -> Line {
    let (kind, text, fields) = match determinant {
        Determinant::Fate(posting, Fate::Matched(source)) => (
            "match",
            format!("receive {posting}, from any source, matched rank {source}"),
            json!({ "receive": posting, "source": source }),
        ),
        Determinant::Fate(posting, Fate::Cancelled) => {
            ("cancel", format!("receive {posting} was cancelled"), json!({ "receive": posting }))
        }
        Determinant::EmptyPolls(count) => {
            ("poll", format!("{} found nothing", counted(count, "poll")), json!({ "empty": count }))
        }
        Determinant::Ready(ready) => {
            ("poll", format!("a test, probe or wait chose {ready:?}"), json!({ "ready": ready }))
        }
    };
    Line { time: None, rank: Some(rank), kind, text, fields }
}

fn each_line(
    record: &Record,
    only: Option<Rank>,
    show_progress: bool,
    mut visit: impl FnMut(Line) -> io::Result<()>,
) -> io::Result<()> {
    let is_chosen = |rank| only.is_none_or(|only| only == rank);
    each_timed(record, |line| if line.rank.is_none_or(is_chosen) { visit(line) } else { Ok(()) })?;
    let index = record.index(true);
    let wanted = |run: &Run| {
        matches!(run.stream, StreamId::Matches | StreamId::Outcomes) && is_chosen(run.owner)
    };
    record.runs(index.runs, wanted, show_progress, |run, records| {
        let mut found = records.iter().filter_map(|(it, body)| Determinant::parse(it.word, body));
        found.try_for_each(|determinant| visit(describe_determinant(run.owner, determinant)))
    })?;
    for rank in Rank::all(record.manifest.ranks).filter(|&rank| is_chosen(rank)) {
        let Some(journal) = index.tallies.of(rank, StreamId::Journal) else { continue };
        let text =
            format!("{} of clocks, randomness and files", counted(journal.records, "record"));
        let fields = json!({ "records": journal.records });
        visit(Line { time: None, rank: Some(rank), kind: "journal", text, fields })?;
    }
    Ok(())
}

pub fn show(
    record: &Record,
    rank: Option<u32>,
    format: Format,
    out: &mut dyn Write,
    show_progress: bool,
) -> Result<(), Error> {
    let only = rank.map(|rank| record.check_rank(rank)).transpose()?;
    if format == Format::Json {
        let mut list = JsonList::begin(out, "events")?;
        each_line(record, only, show_progress, |Line { time, rank, kind, text, mut fields }| {
            (fields["time"], fields["rank"]) = (json!(text::seconds(time)), json!(rank));
            (fields["kind"], fields["text"]) = (kind.into(), text.into());
            list.push(&fields)
        })?;
        return Ok(list.end()?);
    }
    let mut row = |[time, rank, kind, text]: [&str; 4]| {
        writeln!(out, "{time:>12}  {rank:>4}  {kind:10}  {text}")
    };
    row(["SECONDS", "RANK", "EVENT", "DETAIL"])?;
    Ok(each_line(record, only, show_progress, |line| {
        let time = or_dash(line.time, |time| format!("{:.4}", time.as_secs_f64()));
        row([
            &time,
            &or_dash(line.rank, |rank| rank.to_string()),
            line.kind,
            &printable(&line.text),
        ])
    })?)
}
