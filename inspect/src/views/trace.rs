//! `trace`: the timeline in the Trace Event format, which Perfetto opens. Each rank is a process.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};

use serde_json::json;
use undying_launcher::say;
use undying_protocol::message::Header;
use undying_protocol::notes::{Deed, Moment};
use undying_protocol::{Class, Rank};

use super::events;
use crate::history::{History, Victim};
use crate::record::Record;
use crate::text::{self, JsonList};

/// A send or a receive is a point in time, but an arrow needs a slice to hold on to.
const SLICE_NS: u64 = 1000;
const TRACKS: [&str; 2] = ["MPI", "recovery"];

/// Processes and threads count from 1, since 0 means the kernel's idle task.
fn place(rank: Rank, track: u32) -> (u32, u32) {
    (rank.0 + 1, 2 * rank.0 + track + 100_000)
}

fn microseconds(ns: u64) -> f64 {
    ns as f64 / 1e3
}

/// Writes `moment`, which lasted until `end`.
fn write_moment(list: &mut JsonList, rank: Rank, moment: Moment, end: u64) -> io::Result<()> {
    let ((pid, tid), ts, length) = (place(rank, 0), microseconds(moment.time), end - moment.time);
    let (verb, header, arrow) = match moment.deed {
        Deed::Waits => {
            let dur = microseconds(length);
            return list.push(
                &json!({ "ph": "X", "name": "wait", "pid": pid, "tid": tid, "ts": ts, "dur": dur }),
            );
        }
        Deed::Sent(header) => ("send", header, Some(("s", rank, header.envelope.peer))),
        Deed::Received(header) => ("receive", header, Some(("f", header.envelope.peer, rank))),
        Deed::Replayed(header) => ("replay", header, None),
    };
    let Header { envelope, sequence, size, .. } = header;
    if envelope.class == Class::Receipt {
        return Ok(());
    }
    let what = text::collective(&header).unwrap_or_else(|| format!("tag {}", envelope.tag));
    list.push(&json!({
        "ph": "X", "name": format!("{verb} {what}"), "pid": pid, "tid": tid, "ts": ts,
        "dur": microseconds((length / 2).clamp(1, SLICE_NS)),
        "args": {
            "peer": envelope.peer, "bytes": size, "sequence": sequence,
            "communicator": text::communicator(envelope.context),
        },
    }))?;
    let Some((phase, sender, receiver)) = arrow else { return Ok(()) };
    let identity = (sender, receiver, envelope.lane(), sequence);
    let id = format!("{:#x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(identity));
    list.push(&json!({
        "ph": phase, "bp": "e", "id": id, "name": "message", "cat": "message", "pid": pid, "tid": tid, "ts": ts,
    }))
}

fn write_events(list: &mut JsonList, record: &Record, history: &History) -> io::Result<()> {
    for rank in Rank::all(record.manifest.ranks) {
        let pid = place(rank, 0).0;
        let mut name = |what: &str, tid: u32, args| {
            list.push(&json!({ "ph": "M", "name": what, "pid": pid, "tid": tid, "args": args }))
        };
        name("process_name", 0, json!({ "name": format!("rank {rank}") }))?;
        name("process_sort_index", 0, json!({ "sort_index": rank }))?;
        for (track, title) in (0..).zip(TRACKS) {
            name("thread_name", place(rank, track).1, json!({ "name": title }))?;
        }
    }
    for failure in &history.failures {
        if let (Victim::Rank(rank), Some(recovery)) = (failure.victim, failure.recovery) {
            let (pid, tid) = place(rank, 1);
            let [ts, dur] =
                [failure.time, recovery].map(|time| microseconds(time.as_nanos() as u64));
            let args = failure.json();
            list.push(&json!({ "ph": "X", "name": "recovery", "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args }))?;
        }
    }
    events::each_timed(record, |line| {
        let (pid, tid) = place(line.rank.unwrap_or_default(), 1);
        list.push(&json!({
            "ph": "i", "s": if line.rank.is_some() { "t" } else { "g" }, "name": line.kind,
            "pid": pid, "tid": tid, "ts": microseconds(line.time.unwrap_or_default().as_nanos() as u64),
            "args": { "detail": line.text },
        }))
    })
}

pub fn show(record: &Record, out: &mut dyn Write) -> io::Result<()> {
    let (history, mut list) = (History::of(record)?, JsonList::begin(out, "traceEvents")?);
    write_events(&mut list, record, &history)?;
    history.spans(record, |rank, moment, end| write_moment(&mut list, rank, moment, end))?;
    list.end()?;
    let dropped =
        history.states.values().fold(0u64, |sum, it| sum.saturating_add(it.dropped_moments));
    if !record.manifest.recorded {
        say("the trace has no messages: their times are taken only with --record");
    } else if dropped > 0 {
        say(format!(
            "the trace lacks {dropped} sends and receives, which came faster than the disk took them"
        ));
    }
    Ok(())
}
