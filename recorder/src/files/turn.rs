//! Turns at a change that must be made once.
//!
//! Whoever has the turn after a rank that died in its own leaves word of how it found things. On one
//! host that is in the shared table, and on several in the launcher's book.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};
use undying_os::process::real_pid;
use undying_protocol::file_book::{NONE, Question};

use crate::across;
use crate::job::{self, Table};

/// A rank that is stopped must not stop its neighbours.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const YIELDING: Duration = Duration::from_micros(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// What was witnessed: nobody has had the turn since, or somebody took it while we were alive.
pub const NOBODY: u64 = NONE;
pub const UNKNOWN: u64 = NONE - 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// For a change that no journal will have.
    Unlogged,
    Attempt,
    /// To find out what became of the last life's attempt.
    Settle,
}

pub struct Turn {
    key: u64,
    /// Our word in the host's table. `None` if the turn is the book's.
    holder: Option<u64>,
    is_announced: bool,
    pub witnessed: u64,
}

impl Turn {
    pub fn take(key: u64, purpose: Purpose, probe: impl Fn() -> u64) -> Turn {
        let holder = (!across::may_move()).then(|| real_pid() as u64);
        let is_announced = purpose != Purpose::Unlogged;
        let witnessed = match holder {
            Some(holder) => take_on_host(key, holder, purpose, probe),
            None => take_in_book(key, purpose, probe),
        };
        Turn { key, holder, is_announced, witnessed }
    }
}

/// A dead rank keeps its turn until its next life begins, by when it has surely stopped.
fn take_in_book(key: u64, purpose: Purpose, probe: impl Fn() -> u64) -> u64 {
    let (announces, resumes) = (purpose == Purpose::Attempt, purpose == Purpose::Settle);
    let mut pause = YIELDING;
    loop {
        let [is_ours, wants_witness, witnessed] =
            across::ask(Question::TakeTurn { key, announces, resumes });
        if wants_witness != 0 {
            across::ask(Question::Witness { key, state: probe() });
        }
        if is_ours != 0 {
            return witnessed;
        }
        std::thread::sleep(pause);
        pause = LONGEST_PAUSE.min(pause + pause / 4);
    }
}

fn take_on_host(key: u64, holder: u64, purpose: Purpose, probe: impl Fn() -> u64) -> u64 {
    let (is_from_the_living, tether) = (wait(key, holder), job::tether());
    let ranks = Table::Pending.words().iter().zip(Table::Witnessed.words());
    for (index, (pending, witnessed)) in ranks.take(tether.settings().ranks as usize).enumerate() {
        if index != tether.rank.index()
            && pending.load(SeqCst) == key
            && witnessed.load(SeqCst) == NOBODY
        {
            witnessed.store(if is_from_the_living { UNKNOWN } else { probe() }, SeqCst);
        }
    }
    // A resumed job has no announcement to take over.
    if purpose == Purpose::Attempt
        || purpose == Purpose::Settle && Table::Pending.own().load(SeqCst) != key
    {
        Table::Witnessed.own().store(NOBODY, SeqCst);
        Table::Pending.own().store(key, SeqCst);
    }
    Table::Witnessed.own().load(SeqCst)
}

/// True if the last holder ran out of time.
fn wait(key: u64, ours: u64) -> bool {
    let word = Table::Turns.word(key);
    let mut waiting: Option<(u64, Instant)> = None;
    while let Err(holder) = word.compare_exchange(0, ours, SeqCst, SeqCst) {
        waiting = waiting.filter(|&(seen, _)| seen == holder);
        let waited = waiting.get_or_insert_with(|| (holder, Instant::now())).1.elapsed();
        let is_alive =
            Pid::from_raw(holder as i32).is_some_and(|pid| test_kill_process(pid).is_ok());
        if (!is_alive || waited > LONGEST_TURN)
            && word.compare_exchange(holder, ours, SeqCst, SeqCst).is_ok()
        {
            return is_alive;
        }
        if waited < YIELDING { std::thread::yield_now() } else { std::thread::sleep(YIELDING) }
    }
    false
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(holder) = self.holder else {
            // The outcome reaches the launcher first, so only a holder can be in doubt.
            return across::tell(Question::EndTurn { is_announced: self.is_announced });
        };
        if self.is_announced {
            Table::Pending.own().store(0, SeqCst);
        }
        let _ = Table::Turns.word(self.key).compare_exchange(holder, 0, SeqCst, SeqCst);
    }
}
