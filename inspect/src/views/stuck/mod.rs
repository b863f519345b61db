//! `stuck`: what each rank waits for, and why that does not come, in sentences.

mod graph;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};
use undying_launcher::RunningJob;
use undying_protocol::label::Call;
use undying_protocol::notes::Wait;
use undying_protocol::{Class, Rank};
use undying_record::{Activity, RankState};

use self::graph::States;
use super::messages::header_json;
use crate::history::History;
use crate::record::Record;
use crate::text::{self, printable};
use crate::waits::{self, Inside, SPELLED_OUT, call_name, on, pending_lines, unmatched, wanted};
use crate::{Error, Format};

/// A wait of a running job counts only if it is the same after this long.
const SECOND_LOOK: Duration = Duration::from_millis(200);

fn capitalised(sentence: String) -> String {
    sentence.get(..1).map_or_else(String::new, str::to_uppercase)
        + sentence.get(1..).unwrap_or_default()
}

struct Diagnosis {
    states: States,
    is_running: bool,
    /// Why the job stopped, and the rank that had ended then.
    stop: Option<(Option<Rank>, String)>,
    doomed: BTreeSet<Rank>,
    cycles: Vec<Vec<Rank>>,
}

impl Diagnosis {
    fn new(states: States, is_running: bool, stop: Option<(Option<Rank>, String)>) -> Diagnosis {
        let doomed = graph::doomed(&states, stop.as_ref().and_then(|stop| stop.0));
        let cycles = graph::cycles(&states, &doomed);
        Diagnosis { states, is_running, stop, doomed, cycles }
    }

    fn culprit(&self) -> Option<Rank> {
        self.stop.as_ref()?.0
    }

    fn is_deadlock(&self) -> bool {
        !self.cycles.is_empty() || !self.doomed.is_empty() && self.culprit().is_none()
    }

    fn inside(&self, rank: Rank) -> Option<Inside> {
        waits::inside(graph::blocked(self.states.get(&rank)?)?)
    }

    fn wait_lines(&self, state: &RankState, wait: &Wait) -> Vec<String> {
        let verb = if wait.polling { "polled" } else { "waited" };
        let start = format!("Rank {} has {verb} {} for", state.rank, text::duration(state.waited));
        let first = waits::chief(wait);
        let mut lines = vec![match first {
            Some(pattern) => format!("{start} {}.", wanted(pattern, wait)),
            None => format!("{start} something other than a message."),
        }];
        let others = wait.wanted.iter().filter(|&pattern| Some(pattern) != first).take(SPELLED_OUT);
        lines.extend(
            others.map(|pattern| format!("  It has also asked for {}.", wanted(pattern, wait))),
        );
        if wait.wanted_count > SPELLED_OUT + 1 {
            lines.push(format!("  In all, it has {} receives under way.", wait.wanted_count));
        }
        if state.is_served {
            lines.push(
                "  Such a message has been sent, but the rank has not taken it in yet.".into(),
            );
        }
        lines.into_iter().chain(pending_lines(wait)).collect()
    }

    /// Ranks that have nothing to say but which collective they are in share a sentence.
    fn rank_lines(&self) -> Vec<String> {
        let (mut lines, mut busy) = (Vec::new(), Vec::new());
        let mut together = BTreeMap::<Inside, Vec<Rank>>::new();
        for (&rank, state) in &self.states {
            match (&state.wait, self.inside(rank)) {
                (Some(wait), Some(inside)) if pending_lines(wait).is_empty() => {
                    together.entry(inside).or_default().push(rank);
                }
                (Some(wait), _) => lines.extend(self.wait_lines(state, wait)),
                _ if Some(rank) == self.culprit() || state.activity == Activity::Finished => {}
                _ => busy.push(rank),
            }
        }
        for (inside, ranks) in together {
            let verb = if ranks.len() == 1 { "waits" } else { "wait" };
            let (who, call) = (text::ranks(&ranks), call_name(inside));
            lines.push(capitalised(format!("{who} {verb} in {call}{}.", on(inside.context))));
        }
        if !busy.is_empty() {
            let verb = [["were", "was"], ["are", "is"]][usize::from(self.is_running)]
                [usize::from(busy.len() == 1)];
            lines.push(capitalised(format!(
                "{} {verb} working, or only just beginning to wait.",
                text::ranks(&busy)
            )));
        }
        lines
    }

    /// A rank may be in an earlier collective than another without a mismatch, but not in a cycle with it.
    fn mismatches(&self) -> Vec<String> {
        let noticed =
            self.states.values().filter_map(|state| Some(state.mismatch?.describe(state.rank)));
        let mut found: Vec<_> = noticed.collect();
        for cycle in &self.cycles {
            let Some(calls) =
                cycle.iter().map(|&rank| self.inside(rank)).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let (first, is_shared) =
                (calls[0], calls.iter().all(|call| call.context == calls[0].context));
            if let Some(other) = calls.iter().position(|&call| call != first).filter(|_| is_shared)
            {
                let [own, theirs] = [first, calls[other]].map(call_name);
                let (rank, peer, on) = (cycle[0], cycle[other], on(first.context));
                found.push(format!("mismatched collectives: rank {rank} is in {own} while rank {peer} is in {theirs}{on}"));
            }
        }
        let mut skipped = BTreeMap::<Inside, BTreeSet<Rank>>::new();
        for (&rank, state) in &self.states {
            let peer =
                graph::blocked(state).and_then(waits::chief).and_then(|pattern| pattern.source);
            if let Some((inside, peer)) = self.inside(rank).zip(peer)
                && inside.call != Call::Finalize
                && self.inside(peer).is_some_and(|theirs| theirs.call == Call::Finalize)
            {
                skipped.entry(inside).or_default().insert(peer);
            }
        }
        found.extend(skipped.into_iter().map(|(inside, peers)| {
            let (who, call) = (text::ranks(&Vec::from_iter(peers)), call_name(inside));
            format!(
                "mismatched collectives: {who} went on to MPI_Finalize without calling {call}{}",
                on(inside.context)
            )
        }));
        found.into_iter().map(|sentence| capitalised(sentence) + ".").collect()
    }

    fn verdict(&self) -> Vec<String> {
        let cycle_line = |cycle: &Vec<Rank>| {
            let waits =
                cycle[1..].iter().chain(&cycle[..1]).map(|rank| format!("waits for rank {rank}"));
            format!(
                "Deadlock, in a cycle: rank {} {}.",
                cycle[0],
                waits.collect::<Vec<_>>().join(", which ")
            )
        };
        let mut lines: Vec<_> = self.cycles.iter().map(cycle_line).collect();
        let doomed = text::ranks(&Vec::from_iter(self.doomed.iter().copied()));
        match self.culprit() {
            _ if !lines.is_empty() => {}
            _ if self.doomed.is_empty() => lines.push(
                "No deadlock: every wait can still be ended by a rank that is not waiting.".into(),
            ),
            Some(culprit) => {
                lines.push(format!("Rank {culprit} had ended, so {doomed} could not go on."))
            }
            None => {
                lines.push(format!("Deadlock: every rank that could send to {doomed} waits too."))
            }
        }
        let at_fault =
            |rank: &&Rank| self.cycles.is_empty() || self.cycles.iter().any(|it| it.contains(rank));
        let waits =
            self.doomed.iter().filter(at_fault).filter_map(|rank| self.states[rank].wait.as_ref());
        if self.is_deadlock() && waits.into_iter().any(|wait| wait.polling || wait.threads) {
            lines.push(
                "One of these ranks polls or has other threads in MPI, so it might still go on."
                    .into(),
            );
        }
        lines
    }

    fn sentences(&self) -> Vec<String> {
        let stop = self.stop.iter().map(|(_, reason)| format!("The job ended: {reason}."));
        if self.states.is_empty() {
            return stop
                .chain([
                    "The record does not say what the ranks were doing: it is not complete.".into()
                ])
                .collect();
        }
        if self.states.values().all(|state| state.activity == Activity::Finished) {
            return stop.chain(["Nothing is stuck: every rank finished.".into()]).collect();
        }
        stop.chain(self.rank_lines()).chain(self.mismatches()).chain(self.verdict()).collect()
    }

    fn json(&self) -> Value {
        let waiting = self.states.values().filter_map(|state| {
            let wait = state.wait.as_ref()?;
            let wanted = wait.wanted.iter().map(|pattern| {
                let kind = ["message", "collective", "nonblocking collective", "receipt"][pattern.class as usize];
                json!({
                    "kind": kind,
                    "source": pattern.source,
                    "tag": pattern.tag.filter(|_| pattern.class == Class::Point),
                    "communicator": (pattern.class != Class::Receipt).then(|| text::communicator(pattern.context)),
                })
            });
            let pending = unmatched(wait).map(|header| header_json(header.envelope.peer, state.rank, header));
            Some(json!({
                "rank": state.rank,
                "seconds": state.waited.as_secs_f64(),
                "polling": wait.polling,
                "collective": waits::inside(wait).map(|inside| inside.call.name()),
                "wants": wanted.collect::<Vec<_>>(),
                "pending": pending.collect::<Vec<_>>(),
            }))
        });
        json!({
            "running": self.is_running,
            "deadlock": self.is_deadlock(),
            "cycles": self.cycles,
            "waiting": waiting.collect::<Vec<_>>(),
            "mismatches": self.mismatches(),
            "sentences": self.sentences(),
        })
    }

    fn write(&self, format: Format, out: &mut dyn Write) -> io::Result<()> {
        match format {
            Format::Json => text::write_document(out, self.json()),
            Format::Text => {
                self.sentences().iter().try_for_each(|it| writeln!(out, "{}", printable(it)))
            }
        }
    }
}

/// A rank that is missing might have ended any wait.
fn if_whole(states: States, ranks: u32) -> States {
    if states.len() == ranks as usize { states } else { States::new() }
}

pub fn show(record: &Record, format: Format, out: &mut dyn Write) -> io::Result<()> {
    let History { states, stop, .. } = History::of(record)?;
    Diagnosis::new(if_whole(states, record.manifest.ranks), false, stop).write(format, out)
}

pub fn show_running(job: &RunningJob, format: Format, out: &mut dyn Write) -> Result<(), Error> {
    let look = || -> Result<States, Error> {
        Ok(job.survey()?.into_iter().map(|seen| (seen.state.rank, seen.state)).collect())
    };
    let began = |state: &RankState| state.wait.as_ref().map(|wait| wait.since);
    let before = look()?;
    std::thread::sleep(SECOND_LOOK);
    let mut states = look()?;
    for (rank, state) in &mut states {
        if began(state) != before.get(rank).and_then(began) {
            state.wait = None;
        }
    }
    Ok(Diagnosis::new(if_whole(states, job.listing.ranks), true, None).write(format, out)?)
}
