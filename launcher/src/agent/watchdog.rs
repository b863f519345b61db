//! Noticing a rank or daemon that is stopped, and so holds up the whole job without dying.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use undying_os::{machine, process};

use super::Agent;
use crate::Victim;
use crate::words;

/// A process that has been stopped for this long is named.
const PATIENCE: Duration = Duration::from_secs(30);
const ROUNDS_PER_LIMIT: u32 = 10;

struct Stop {
    since: Instant,
    /// It changes if the process ran at all between two rounds.
    switches: u64,
    named: bool,
}

pub(super) struct Watchdog {
    hang_timeout: Option<Duration>,
    pub next_round: Instant,
    stopped: HashMap<i32, Stop>,
}

impl Watchdog {
    pub fn new(hang_timeout: Option<Duration>) -> Watchdog {
        Watchdog { hang_timeout, next_round: Instant::now(), stopped: HashMap::new() }
    }
}

/// A stopped process's count of context switches. One that a debugger holds does not count.
fn switches_if_stopped(pid: i32) -> Option<u64> {
    let status = machine::read(format!("/proc/{pid}/status"));
    machine::field(&status, "voluntary_ctxt_switches:").filter(|_| status.contains("\nState:\tT"))
}

impl Agent {
    pub(super) fn watch_for_stops(&mut self) {
        let (now, limit) = (Instant::now(), self.watchdog.hang_timeout);
        if now < self.watchdog.next_round {
            return;
        }
        self.watchdog.next_round = now + PATIENCE.min(limit.unwrap_or(PATIENCE)) / ROUNDS_PER_LIMIT;
        let mut earlier = std::mem::take(&mut self.watchdog.stopped);
        for (victim, rank) in
            self.ranks().into_iter().flat_map(|rank| [(Victim::Rank, rank), (Victim::Daemon, rank)])
        {
            let Some(pid) = self.pid_of(victim, rank) else { continue };
            let Some(switches) = switches_if_stopped(pid) else { continue };
            let same = earlier.remove(&pid).filter(|stop| stop.switches == switches);
            let mut stop = same.unwrap_or(Stop { since: now, switches, named: false });
            let (who, time) = (words::who(victim, rank, pid), now - stop.since);
            let fact = format!("{who} has been stopped for {}", words::duration(time));
            if limit.is_some_and(|limit| time >= limit) {
                self.say(format!("{fact}; killing it"));
                self.member(rank).last_victim = pid;
                process::kill(pid);
            } else if time >= PATIENCE && !std::mem::replace(&mut stop.named, true) {
                self.say(format!(
                    "{fact}; `kill -CONT {pid}` lets it go on, `kill -9 {pid}` restarts it"
                ));
            }
            self.watchdog.stopped.insert(pid, stop);
        }
    }
}
