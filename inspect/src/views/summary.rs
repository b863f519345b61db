//! `summary`: the job on one screen. It reads the index, and none of the log.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};
use undying_checkpoint::store::Store;
use undying_protocol::Rank;
use undying_protocol::label::Call;
use undying_record::tally::{Count, Tallies};

use crate::Format;
use crate::history::{self, History, Victim, rung_name};
use crate::record::Record;
use crate::text::{self, counted, or_dash, size};

#[derive(Clone, Copy, Default)]
struct Member {
    sent: Count,
    /// What others sent to it.
    incoming: Count,
    failures: u64,
}

pub struct Summary<'r> {
    record: &'r Record,
    pub history: History,
    pub tallies: Tallies,
    members: Vec<Member>,
    total: Count,
    /// Messages that were trimmed before the record was made.
    missing: u64,
    lines: Vec<u64>,
}

impl<'r> Summary<'r> {
    pub fn of(record: &'r Record) -> io::Result<Summary<'r>> {
        let (history, tallies) = (History::of(record)?, record.index(false).tallies);
        let mut members = vec![Member::default(); record.manifest.ranks as usize];
        let (mut total, mut missing) = (Count::default(), 0u64);
        for (sender, receiver, tally) in tallies.channels() {
            members[sender.index()].sent += tally.traffic;
            members[receiver.index()].incoming += tally.traffic;
            total += tally.traffic;
            missing = missing.saturating_add(tally.missing);
        }
        for failure in &history.failures {
            if let Victim::Rank(rank) = failure.victim
                && let Some(member) = members.get_mut(rank.index())
            {
                member.failures += 1;
            }
        }
        let lines = Store(record.job_dir.clone()).committed();
        Ok(Summary { record, history, tallies, members, total, missing, lines })
    }

    fn started(&self) -> String {
        let started = UNIX_EPOCH + Duration::from_nanos(self.record.manifest.started_ns);
        humantime::format_rfc3339_seconds(started).to_string()
    }

    /// The kinds of traffic that the job had. `None` is the program's own sends.
    fn calls(&self) -> impl Iterator<Item = (Option<Call>, Count)> {
        let calls = [None].into_iter().chain(Call::all().map(Some));
        calls.map(|call| (call, self.tallies.by_call.of(call))).filter(|(_, it)| it.messages > 0)
    }

    fn ranks(&self) -> impl Iterator<Item = (Rank, &Member)> {
        (0..).map(Rank).zip(&self.members)
    }

    fn taken(&self, rank: Rank) -> [u64; 2] {
        [&self.history.snapshots, &self.history.checkpoints].map(|it| history::taken(it, rank))
    }

    fn host_of(&self, rank: Rank) -> &str {
        self.history.hosts.get(&rank).unwrap_or(&self.record.manifest.host)
    }

    fn hosts(&self) -> Vec<&str> {
        let mut seen = std::collections::HashSet::new();
        self.ranks().map(|(rank, _)| self.host_of(rank)).filter(|&it| seen.insert(it)).collect()
    }

    fn all_taken(&self) -> [u64; 2] {
        [0, 1].map(|kind| {
            self.ranks().map(|(rank, _)| self.taken(rank)[kind]).fold(0, u64::saturating_add)
        })
    }

    pub fn json(&self) -> Value {
        let (manifest, history) = (&self.record.manifest, &self.history);
        let by_rank = self.ranks().map(|(rank, member)| {
            let [snapshots, checkpoints] = self.taken(rank);
            json!({
                "rank": rank, "host": self.host_of(rank), "sent": member.sent, "incoming": member.incoming,
                "failures": member.failures, "snapshots": snapshots, "checkpoints": checkpoints,
            })
        });
        let collectives =
            self.calls().filter_map(|(call, count)| Some((call?.name().into(), json!(count))));
        let strategies = history.strategies.iter().map(|((operation, strategy), effort)| {
            json!({
                "operation": operation, "strategy": strategy, "calls": effort.calls,
                "messages": effort.messages, "bytes": effort.bytes, "logged_bytes": effort.logged,
            })
        });
        let [snapshots, checkpoints] = self.all_taken();
        json!({
            "command": text::lossy(&manifest.command),
            "directory": manifest.directory.to_string_lossy(),
            "started": self.started(),
            "seconds": history.duration.as_secs_f64(),
            "exit_code": history.exit_code,
            "outcome": history.outcome(),
            "recorded": manifest.recorded,
            "ranks": manifest.ranks,
            "hosts": self.hosts(),
            "traffic": {
                "messages": self.total.messages,
                "bytes": self.total.bytes,
                "trimmed_messages": self.missing,
                "point_to_point": self.tallies.by_call.of(None),
                "collectives": Value::Object(collectives.collect()),
            },
            "strategies": strategies.collect::<Vec<_>>(),
            "snapshots": snapshots,
            "checkpoints": checkpoints,
            "committed_lines": self.lines,
            "by_rank": by_rank.collect::<Vec<_>>(),
            "failures": history.failures.iter().map(|failure| failure.json()).collect::<Vec<_>>(),
            "notices": history.notices,
        })
    }

    /// Each a heading and a line.
    pub fn facts(&self) -> Vec<[String; 2]> {
        let (manifest, history) = (&self.record.manifest, &self.history);
        let hosts = self.hosts();
        let transport = match (manifest.over_sockets, hosts.len()) {
            (true, _) => "sockets",
            (false, 1) => "shared memory",
            (false, _) => "shared memory and sockets",
        };
        let mut traffic =
            format!("{}, {}", counted(self.total.messages, "message"), size(self.total.bytes));
        if self.missing > 0 {
            traffic += &format!("; {} earlier ones are not in the record", self.missing);
            traffic += if manifest.recorded { "" } else { " (--record keeps all)" };
        }
        let [snapshots, checkpoints] = self.all_taken();
        let points = format!(
            "{}, {}, {} on disk",
            counted(snapshots, "snapshot"),
            counted(checkpoints, "checkpoint"),
            counted(self.lines.len() as u64, "committed line")
        );
        let facts = [
            ("Command", text::command(&manifest.command)),
            ("Directory", manifest.directory.to_string_lossy().into_owned()),
            (
                "Started",
                format!("{}, and ran for {}", self.started(), text::duration(history.duration)),
            ),
            ("Outcome", history.outcome()),
            ("Ranks", format!("{} on {}, over {transport}", manifest.ranks, hosts.join(", "))),
            ("Traffic", traffic),
            ("Recovery", points),
        ];
        let notices = history.notices.iter().map(|notice| ("Notice", notice.clone()));
        facts.into_iter().chain(notices).map(|(heading, line)| [heading.into(), line]).collect()
    }

    /// Time, rung, cause and cost.
    pub fn failures(&self) -> impl Iterator<Item = [String; 4]> {
        self.history.failures.iter().map(|failure| {
            let rung = or_dash(failure.rung, |rung| format!("{rung} {}", rung_name(rung)));
            [text::duration(failure.time), rung, failure.cause.clone(), failure.cost()]
        })
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        text::table(out, ["", ""], self.facts())?;
        if self.total.messages > 0 {
            writeln!(out)?;
            let rows = self.calls().map(|(call, count)| {
                let name = call.map_or("point-to-point", Call::name);
                [name.into(), count.messages.to_string(), size(count.bytes)]
            });
            text::table(out, ["TRAFFIC", ">MESSAGES", ">BYTES"], rows)?;
        }
        if !self.history.strategies.is_empty() {
            writeln!(out)?;
            let rows = self.history.strategies.iter().map(|((operation, strategy), effort)| {
                let [calls, messages] = [effort.calls, effort.messages].map(|it| it.to_string());
                let name = format!("{operation}={strategy}");
                [name, calls, messages, size(effort.bytes), size(effort.logged)]
            });
            text::table(out, ["STRATEGY", ">CALLS", ">MESSAGES", ">BYTES", ">LOGGED"], rows)?;
        }
        writeln!(out)?;
        let rows = self.ranks().map(|(rank, Member { sent, incoming, failures })| {
            let [snapshots, checkpoints] = self.taken(rank).map(|count| count.to_string());
            [
                rank.to_string(),
                self.host_of(rank).into(),
                sent.messages.to_string(),
                size(sent.bytes),
                incoming.messages.to_string(),
                size(incoming.bytes),
                failures.to_string(),
                snapshots,
                checkpoints,
            ]
        });
        let headings = [
            ">RANK",
            "HOST",
            ">SENT",
            ">BYTES",
            ">INCOMING",
            ">BYTES",
            ">FAILURES",
            ">SNAPSHOTS",
            ">CHECKPOINTS",
        ];
        text::table(out, headings, rows)?;
        if !self.history.failures.is_empty() {
            writeln!(out)?;
            text::table(out, [">TIME", "RUNG", "FAILURE", "COST"], self.failures())?;
        }
        Ok(())
    }
}

pub fn show(record: &Record, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let summary = Summary::of(record)?;
    match format {
        Format::Text => summary.write(out),
        Format::Json => text::write_document(out, summary.json()),
    }
}
