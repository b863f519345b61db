//! Changes that must not be made twice: appending, and creating, removing or renaming a name.
//!
//! A kill often lands between such a call and the record of its result. So the state before it is
//! logged first, and the next life compares that with the state after. Other ranks may have made the
//! same change meanwhile, so ranks take turns at a file, and whoever has the turn after a rank that
//! died in its own leaves word of how it found things.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use rustix::process::{Pid, test_kill_process};
use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_os::process::real_pid;

use crate::job::{self, Table};
use crate::journal::{self, Ask, Event, Journal};

/// A rank that is stopped must not stop the others.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const YIELDING: Duration = Duration::from_micros(200);

/// In `Table::Witnessed`: nobody has had the turn since, or somebody took it while we were alive.
const NOBODY: u64 = u64::MAX;
const UNKNOWN: u64 = u64::MAX - 1;

pub enum Verdict {
    NotDone,
    Done(i64),
    Unknown,
}

pub trait Effect {
    /// What replay needs to know about the change, beside its result.
    type Plan: Serialize + DeserializeOwned;

    fn plan(&self) -> Self::Plan;
    /// Equal for changes that could be mistaken for one another, and never 0. `None` if the change can
    /// simply be made again.
    fn key(&self, plan: &Self::Plan) -> Option<u64>;
    /// The state that the change alters.
    fn probe(&self, plan: &Self::Plan) -> u64;
    /// Keeps what the change destroys, and makes it. `before` is what [`Effect::probe`] said.
    fn perform(&self, plan: &Self::Plan, before: u64) -> i64;
    /// Says what became of an attempt that was cut short. If `is_current`, nothing has changed since.
    fn judge(&self, plan: &Self::Plan, before: u64, after: u64, is_current: bool) -> Verdict;
}

pub struct Outcome<Plan> {
    pub plan: Plan,
    pub before: u64,
    pub result: i64,
    /// An earlier life made the call.
    pub is_replayed: bool,
}

const OUTCOME: Ask = Ask { event: Event::Outcome, subject: &[], detail: 0 };

pub fn once<E: Effect>(journal: &mut Journal, ask: Ask, effect: &E) -> Outcome<E::Plan> {
    if let Some((plan, before)) = journal.replay_attempt::<(E::Plan, u64)>(ask) {
        let logged = journal.replay(OUTCOME).map(|(result, _)| result);
        if let Some(result) = logged.or_else(|| settle(ask, effect, &plan, before, journal)) {
            return Outcome { plan, before, result, is_replayed: true };
        }
    }
    let plan = effect.plan();
    let mut turn = effect.key(&plan).map(|key| Turn::take(key, || effect.probe(&plan)));
    if let Some(turn) = turn.as_mut().filter(|_| journal.is_shared() && !journal::is_replaying()) {
        turn.announce();
    }
    let before = effect.probe(&plan);
    // The attempt comes before anything is kept: if a line is cut after it, the change is kept for that line.
    journal.attempt(ask, &(&plan, before));
    let result = effect.perform(&plan, before);
    journal.record(OUTCOME, &result, None);
    Outcome { plan, before, result, is_replayed: false }
}

/// Logs what became of the attempt in which the last life ended. `None` if it must be made again.
fn settle<E: Effect>(
    ask: Ask,
    effect: &E,
    plan: &E::Plan,
    before: u64,
    journal: &mut Journal,
) -> Option<i64> {
    let mut turn = effect.key(plan).map(|key| Turn::take(key, || effect.probe(plan)));
    let verdict = turn.as_mut().map_or(Verdict::NotDone, |turn| match turn.resume() {
        UNKNOWN => Verdict::Unknown,
        NOBODY => effect.judge(plan, before, effect.probe(plan), true),
        after => effect.judge(plan, before, after, false),
    });
    match verdict {
        Verdict::NotDone => {
            journal.abandon();
            None
        }
        Verdict::Done(result) => {
            journal.record(OUTCOME, &result, None);
            Some(result)
        }
        Verdict::Unknown => {
            drop(turn);
            job::diverge(
                ask.describe(),
                "an attempt that the failure cut short",
                "a file that others have changed since",
            )
        }
    }
}

struct Turn {
    key: u64,
    holder: u64,
    is_announced: bool,
}

impl Turn {
    fn take(key: u64, probe: impl Fn() -> u64) -> Turn {
        let turn = Turn { key, holder: real_pid() as u64, is_announced: false };
        let is_from_the_living = turn.wait();
        let tether = job::tether();
        let ranks = Table::Pending
            .words()
            .iter()
            .zip(Table::Witnessed.words())
            .take(tether.settings().ranks as usize);
        for (index, (pending, witnessed)) in ranks.enumerate() {
            if index != tether.rank.index()
                && pending.load(SeqCst) == key
                && witnessed.load(SeqCst) == NOBODY
            {
                witnessed.store(if is_from_the_living { UNKNOWN } else { probe() }, SeqCst);
            }
        }
        turn
    }

    /// True if the last holder ran out of time.
    fn wait(&self) -> bool {
        let word = Table::Turns.word(self.key);
        let mut waiting: Option<(u64, Instant)> = None;
        while let Err(holder) = word.compare_exchange(0, self.holder, SeqCst, SeqCst) {
            waiting = waiting.filter(|&(seen, _)| seen == holder);
            let waited = waiting.get_or_insert_with(|| (holder, Instant::now())).1.elapsed();
            let is_alive =
                Pid::from_raw(holder as i32).is_some_and(|pid| test_kill_process(pid).is_ok());
            if (!is_alive || waited > LONGEST_TURN)
                && word.compare_exchange(holder, self.holder, SeqCst, SeqCst).is_ok()
            {
                return is_alive;
            }
            if waited < YIELDING { std::thread::yield_now() } else { std::thread::sleep(YIELDING) }
        }
        false
    }

    /// Takes over the last life's announcement, and returns what was witnessed. A resumed job has none.
    fn resume(&mut self) -> u64 {
        if Table::Pending.own().load(SeqCst) != self.key {
            self.announce();
        }
        self.is_announced = true;
        Table::Witnessed.own().load(SeqCst)
    }

    fn announce(&mut self) {
        Table::Witnessed.own().store(NOBODY, SeqCst);
        Table::Pending.own().store(self.key, SeqCst);
        self.is_announced = true;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_announced {
            Table::Pending.own().store(0, SeqCst);
        }
        let _ = Table::Turns.word(self.key).compare_exchange(self.holder, 0, SeqCst, SeqCst);
    }
}
