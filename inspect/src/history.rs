//! A job's events, folded into what happened to it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use serde_json::{Value, json};
use undying_protocol::Rank;
use undying_protocol::notes::{Effort, Moment};
use undying_record::RankState;
use undying_record::format::{Entry, Event, LogSize};
use undying_record::tally::Count;

use crate::record::Record;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Rank(Rank),
    Daemon(Rank),
    Job,
}

pub struct Failure {
    pub time: Duration,
    pub victim: Victim,
    pub cause: String,
    /// Of the recovery ladder. A daemon needs none.
    pub rung: Option<u8>,
    /// The work that had to be done again.
    pub lost: Option<Duration>,
    /// How long it took to catch up, if it did, and what was replayed for that.
    pub recovery: Option<Duration>,
    pub replayed: Option<Count>,
}

pub fn rung_name(rung: u8) -> &'static str {
    let names = ["snapshot", "checkpoint", "start", "job", "none"];
    names.get(usize::from(rung).wrapping_sub(1)).unwrap_or(&"unknown")
}

impl Failure {
    pub fn rank(&self) -> Option<Rank> {
        match self.victim {
            Victim::Rank(rank) | Victim::Daemon(rank) => Some(rank),
            Victim::Job => None,
        }
    }

    pub fn cost(&self) -> String {
        let parts = [
            self.lost.map(|lost| format!("went back {}", text::duration(lost))),
            self.replayed.map(|Count { messages, bytes }| {
                format!("replayed {} ({})", text::counted(messages, "message"), text::size(bytes))
            }),
            self.recovery.map(|time| format!("back in {}", text::duration(time))),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        if parts.is_empty() { "-".into() } else { parts.join(", ") }
    }

    pub fn json(&self) -> Value {
        json!({
            "time": self.time.as_secs_f64(),
            "victim": match self.victim {
                Victim::Rank(_) => "rank",
                Victim::Daemon(_) => "daemon",
                Victim::Job => "job",
            },
            "rank": self.rank(),
            "cause": self.cause,
            "rung": self.rung,
            "rung_name": self.rung.map(rung_name),
            "lost_seconds": text::seconds(self.lost),
            "recovery_seconds": text::seconds(self.recovery),
            "replayed_messages": self.replayed.map(|count| count.messages),
            "replayed_bytes": self.replayed.map(|count| count.bytes),
        })
    }
}

#[derive(Default)]
pub struct History {
    /// Until the last event.
    pub duration: Duration,
    pub exit_code: Option<u8>,
    /// Why the job stopped, and whose fault it was.
    pub stop: Option<(Option<Rank>, String)>,
    pub failures: Vec<Failure>,
    pub notices: Vec<String>,
    /// Where each rank ran last, in a job on several hosts.
    pub hosts: BTreeMap<Rank, String>,
    /// When each rank first reached `MPI_Init`.
    pub joined: BTreeMap<Rank, Duration>,
    /// Each rank's noted recovery points, with their numbers.
    pub snapshots: BTreeMap<Rank, Vec<(Duration, u64)>>,
    pub checkpoints: BTreeMap<Rank, Vec<(Duration, u64)>>,
    pub lines: Vec<Duration>,
    pub log_sizes: Vec<(Duration, LogSize)>,
    /// How the job's end found its ranks.
    pub states: BTreeMap<Rank, RankState>,
    /// By operation and strategy, the sum over the ranks.
    pub strategies: BTreeMap<(String, String), Effort>,
}

/// How many a rank has taken, at least.
pub fn taken(points: &BTreeMap<Rank, Vec<(Duration, u64)>>, rank: Rank) -> u64 {
    points.get(&rank).and_then(|points| points.last()).map_or(0, |&(_, number)| number)
}

impl History {
    pub fn of(record: &Record) -> io::Result<History> {
        let mut history = History::default();
        record.events(|entry| {
            history.add(entry);
            Ok(())
        })?;
        Ok(history)
    }

    fn fail(&mut self, victim: Victim, cause: String, rung: Option<u8>, lost: Option<Duration>) {
        let (time, recovery, replayed) = (self.duration, None, None);
        self.failures.push(Failure { time, victim, cause, rung, lost, recovery, replayed });
    }

    fn recover(&mut self, victim: Victim, replayed: Option<Count>) {
        if let Some(failure) = self.failures.iter_mut().rfind(|failure| failure.victim == victim) {
            failure.recovery = Some(self.duration.saturating_sub(failure.time));
            failure.replayed = replayed;
        }
    }

    /// The time since the last of `points`.
    fn since(&self, points: impl IntoIterator<Item = Duration>) -> Duration {
        self.duration.saturating_sub(points.into_iter().max().unwrap_or_default())
    }

    fn add(&mut self, Entry { time, event }: Entry) {
        self.duration = self.duration.max(time);
        match event {
            Event::Joined { rank, .. } => drop(self.joined.entry(rank).or_insert(time)),
            Event::Failed { rank, cause, rung, lost } => {
                let checkpoint = self.checkpoints.get(&rank).and_then(|points| points.last());
                let lost = lost.or(checkpoint.map(|&(taken, _)| self.since([taken])));
                self.fail(Victim::Rank(rank), cause, Some(rung), lost);
            }
            Event::Recovered { rank, messages, bytes } => {
                self.recover(Victim::Rank(rank), Some(Count { messages, bytes }));
            }
            Event::DaemonFailed { rank, cause } => {
                self.fail(Victim::Daemon(rank), cause, None, None)
            }
            Event::DaemonRecovered { rank } => self.recover(Victim::Daemon(rank), None),
            Event::Restarted { reason } => {
                let restarts = self.failures.iter().filter(|failure| failure.victim == Victim::Job);
                let restart = restarts.map(|failure| failure.time).next_back();
                let lost = self.since(restart.into_iter().chain(self.lines.last().copied()));
                self.fail(Victim::Job, reason, Some(4), Some(lost));
            }
            Event::Snapshot { rank, number } => {
                self.snapshots.entry(rank).or_default().push((time, number))
            }
            Event::Checkpoint { rank, number } => {
                self.checkpoints.entry(rank).or_default().push((time, number));
            }
            Event::LineCommitted { .. } => self.lines.push(time),
            Event::Log(size) => self.log_sizes.push((time, size)),
            Event::Notice(text) => self.notices.push(text),
            Event::Stopped { culprit, reason } => {
                self.fail(culprit.map_or(Victim::Job, Victim::Rank), reason.clone(), Some(5), None);
                self.stop.get_or_insert((culprit, reason));
            }
            Event::Left(state) => drop(self.states.insert(state.rank, *state)),
            Event::Strategies { usage, .. } => {
                for row in usage.into_iter().filter(|row| row.effort.calls > 0) {
                    *self.strategies.entry((row.operation, row.strategy)).or_default() +=
                        row.effort;
                }
            }
            Event::Placed { host, ranks } => {
                self.hosts.extend(ranks.into_iter().map(|rank| (rank, host.clone())))
            }
            Event::Ended { code } => self.exit_code = Some(code),
        }
    }

    /// Shows `visit` each moment of the timeline, and when it ended: at the rank's next, or its death.
    /// No two moments of a rank get the same time.
    pub fn spans(
        &self,
        record: &Record,
        mut visit: impl FnMut(Rank, Moment, u64) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut deaths = BTreeSet::new();
        for failure in &self.failures {
            if let Victim::Rank(rank) = failure.victim {
                deaths.insert((rank, failure.time.as_nanos() as u64));
            }
        }
        let mut end = |rank, moment: Moment, next: u64| {
            let (earliest, next) = (moment.time + 1, next.max(moment.time + 1));
            let death = deaths.range((rank, earliest)..(rank, next)).next();
            visit(rank, moment, death.map_or(next, |&(_, time)| time))
        };
        let mut last: Vec<Option<Moment>> = vec![None; record.manifest.ranks as usize];
        record.moments(|rank, mut moment| {
            let before = last[rank.index()];
            moment.time = moment.time.min(1 << 62).max(before.map_or(0, |before| before.time + 2));
            last[rank.index()] = Some(moment);
            before.map_or(Ok(()), |before| end(rank, before, moment.time))
        })?;
        let mut open = (0..).map(Rank).zip(last).filter_map(|(rank, moment)| Some((rank, moment?)));
        open.try_for_each(|(rank, moment)| end(rank, moment, self.duration.as_nanos() as u64))
    }

    pub fn outcome(&self) -> String {
        match (self.exit_code, &self.stop) {
            (Some(0), _) => "succeeded".into(),
            (Some(code), Some((_, reason))) => format!("exit code {code}: {reason}"),
            (Some(code), None) => format!("exit code {code}"),
            (None, _) => "not known: the job still runs, or its launcher was killed".into(),
        }
    }
}
