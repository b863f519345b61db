//! Changes that must not be made twice: appending, and creating, removing or renaming a name.
//!
//! A kill often lands between such a call and the record of its result. So the state before it is
//! logged first, and the next life compares that with the state after. Other ranks may have made the
//! same change meanwhile, so ranks take turns at a file.

use serde::Serialize;
use serde::de::DeserializeOwned;
use undying_os::fail_point;
use undying_protocol::Position;

use super::turn::{NOBODY, Purpose, Turn, UNKNOWN};
use crate::job;
use crate::journal::{self, Ask, Event, Journal};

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
    /// Keeps what the change destroys, and makes it. `before` is what [`Effect::probe`] said, and
    /// the attempt ends `at` this place in the journal.
    fn perform(&self, plan: &Self::Plan, before: u64, at: Position) -> i64;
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
    let is_logged = journal.is_shared() && !journal::is_replaying();
    let purpose = if is_logged { Purpose::Attempt } else { Purpose::Unlogged };
    let _turn = effect.key(&plan).map(|key| Turn::take(key, purpose, || effect.probe(&plan)));
    let before = effect.probe(&plan);
    // The attempt comes before anything is kept: if a line is cut after it, the change is kept for that line.
    journal.attempt(ask, &(&plan, before));
    let result = effect.perform(&plan, before, journal.position());
    fail_point::reach("file-changed");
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
    let turn = effect.key(plan).map(|key| Turn::take(key, Purpose::Settle, || effect.probe(plan)));
    let verdict = turn.as_ref().map_or(Verdict::NotDone, |turn| match turn.witnessed {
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
