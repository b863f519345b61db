//! Looking at ranks from outside, through their host's memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use undying_log::{Host, Reader, Seat};
use undying_os::machine;
use undying_protocol::message::{Header, Logged};
use undying_protocol::notes::{LISTED, Mismatch, Wait};
use undying_protocol::stream::StreamId;
use undying_protocol::{Incarnation, Rank};

/// How many unread messages from one source are looked at.
const MOST_UNREAD: usize = 10_000;
/// A poller that has been silent for this long, and for much of its wait, has gone on.
const STALE_NS: u64 = 1_000_000_000;

pub fn monotonic_ns() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Activity {
    /// It has not reached `MPI_Init`.
    Starting,
    Replaying,
    Running,
    Waiting,
    Polling,
    Finished,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankState {
    pub rank: Rank,
    pub pid: i32,
    pub incarnation: Incarnation,
    pub activity: Activity,
    /// Program-ordered messages sent, and messages received.
    pub sends: u64,
    pub receives: u64,
    /// While it replays: how many of those it has done again.
    pub replayed: u64,
    pub log_memory: u64,
    pub log_disk: u64,
    pub snapshot_age: Option<Duration>,
    /// Its `pending` includes the messages that the rank has not looked at.
    pub wait: Option<Wait>,
    pub waited: Duration,
    /// A message that it waits for has been sent.
    pub is_served: bool,
    pub mismatch: Option<Mismatch>,
    pub dropped_moments: u64,
}

/// Lists the unread messages too. True if one of them is wanted.
fn add_unread(host: &Arc<Host>, rank: Rank, wait: &mut Wait) -> bool {
    let mut is_served = false;
    for (source, mut cursor) in host.ranks().zip(std::mem::take(&mut wait.unread)) {
        let mut reader = match host.is_here(source) {
            true => Reader::new(host.clone(), source, StreamId::To(rank)),
            false => Reader::new(host.clone(), rank, StreamId::From(source)),
        };
        let unread = std::iter::from_fn(|| -> Option<Header> {
            let message = Logged::find(&mut reader, source, &mut cursor)?;
            cursor = message.first.end();
            Some(message.header)
        });
        for header in unread.take(MOST_UNREAD) {
            is_served |= wait.wanted.iter().any(|pattern| pattern.accepts(&header.envelope));
            wait.pending_count += 1;
            if wait.pending.len() < 2 * LISTED {
                wait.pending.push(header);
            }
        }
    }
    is_served
}

/// `host` must have [`Host::give_up`] for its losses.
pub fn observe(host: &Arc<Host>, rank: Rank) -> RankState {
    let (board, notebook) = (host.board(rank), host.notebook(rank));
    let (started, progress, published) = (board.started(), board.progress(), notebook.wait());
    let now = monotonic_ns();
    let is_fresh = |wait: &Wait| {
        now.saturating_sub(wait.renewed) < STALE_NS.max(wait.renewed.saturating_sub(wait.since) / 2)
    };
    let current = published.filter(|wait| {
        wait.incarnation == started.incarnation
            && (!wait.polling || wait.progress == progress && is_fresh(wait))
    });
    // What it had not read can only be gone if it has woken meanwhile.
    let (wait, is_served) = current
        .and_then(|mut wait| Host::catch_loss(|| (add_unread(host, rank, &mut wait), wait)).ok())
        .map_or((None, false), |(is_served, wait)| (Some(wait), is_served));
    let activity = match (board.seat(), &wait) {
        (Seat::Finished, _) => Activity::Finished,
        (_, Some(Wait { polling: true, .. })) => Activity::Polling,
        (_, Some(_)) => Activity::Waiting,
        _ if board.recovering.load(SeqCst) => Activity::Replaying,
        (Seat::Open, _) => Activity::Starting,
        (Seat::Taken, _) => Activity::Running,
    };
    let age = |since: u64| Duration::from_nanos(now.saturating_sub(since));
    RankState {
        rank,
        pid: started.pid,
        incarnation: started.incarnation,
        activity,
        sends: progress.0,
        receives: progress.1,
        replayed: notebook.replayed().load(Relaxed),
        log_memory: host.resident_bytes(rank),
        log_disk: host.spilled_bytes(rank),
        snapshot_age: Some(notebook.snapshot_time().load(Relaxed)).filter(|&at| at > 0).map(age),
        waited: wait.as_ref().map_or(Duration::ZERO, |wait| age(wait.since)),
        wait,
        is_served,
        mismatch: notebook.mismatch(),
        dropped_moments: notebook.dropped_moments().load(Relaxed),
    }
}

/// A rank of a running job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    pub host: String,
    pub state: RankState,
    /// The state of its process as `ps` shows it, if it has one.
    pub process: Option<char>,
}

/// The ranks that are on this host, which goes by `name`.
pub fn survey(host: &Arc<Host>, name: &str) -> Vec<Sighting> {
    let look_at = |rank| {
        let state = observe(host, rank);
        let stat = machine::read(format!("/proc/{}/stat", state.pid));
        let process = stat.rsplit_once(") ").and_then(|(_, fields)| fields.chars().next());
        Sighting { host: name.into(), state, process }
    };
    host.ranks_here().map(look_at).collect()
}
