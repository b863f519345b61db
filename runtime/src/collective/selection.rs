//! Choosing the strategy for a call, and keeping its schedule for the next call like it.
//!
//! The choice follows from the job's policy and from arguments that all ranks share, and from
//! nothing else. So the ranks agree without a message, and so does a replay.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use undying_collectives::{
    Brief, Choice, Collective, Combining, Lesson, Observations, Op, Policy, Schedule, Setting,
    Strategy, USER_PREFIX, Uneven,
};
use undying_protocol::Rank;
use undying_protocol::control::{self, Settings};
use undying_protocol::label::Call;

use super::memory::Grain;
use super::statistics::Statistics;
use super::{Items, Task};
use crate::session::Guard;
use crate::{Communicator, Operation, Result, ensure, error};

/// How many schedules a communicator keeps: enough for a root that goes round.
const KEPT_PLANS: usize = 128;
const MOST_REGISTERED: usize = 32;

/// What a rank knows of strategies, whatever the communicator.
#[derive(Default)]
pub(crate) struct Strategies {
    pub(super) policy: Policy,
    home_of_rank: Vec<u32>,
    registered: Vec<Strategy>,
    pub statistics: Statistics,
}

#[derive(Debug)]
pub(super) struct Plan {
    pub schedule: Schedule,
    pub call: Call,
    /// As a rank of the job.
    pub root: Option<Rank>,
    /// See [`Schedule::fans_in_and_out`].
    pub fans: bool,
    /// Its strategy's row in the statistics.
    pub row: Option<usize>,
}

/// All that tells one of a communicator's plans from another, but for lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Key {
    call: Call,
    root: usize,
    len: usize,
    bytes: usize,
    combining: Combining,
    is_uneven: bool,
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        let kind = (self.root << 8) ^ self.call as usize;
        state.write_usize((self.bytes ^ self.len.rotate_left(20)).rotate_left(24) ^ kind);
    }
}

/// A communicator's choices. They are the same on every member, and a checkpoint carries them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Choices {
    chosen: [Option<String>; Op::ALL.len()],
    pub(super) observations: Observations,
    pub(super) lesson: Lesson,
}

#[derive(Debug, Default)]
pub(crate) struct Tactics {
    pub choices: Choices,
    plans: FxHashMap<Key, (Vec<usize>, Rc<Plan>)>,
    surroundings: Option<Rc<Surroundings>>,
}

#[derive(Debug)]
pub(super) struct Surroundings {
    homes: Vec<u32>,
    pub setting: Setting,
    /// Observing could change the choice.
    pub learns: bool,
}

impl Tactics {
    pub fn change(&mut self, change: impl FnOnce(&mut Choices)) {
        change(&mut self.choices);
        self.plans.clear();
    }
}

impl Strategies {
    pub fn new(settings: &Settings) -> Strategies {
        let mut home_of_rank = settings.home_of_rank.clone();
        home_of_rank.resize(settings.ranks as usize, 0);
        let policy = match &settings.strategies[..] {
            [] => Policy::default(),
            bytes => control::decode(bytes).expect("the launcher has checked it"),
        };
        Strategies { policy, home_of_rank, ..Strategies::default() }
    }

    pub fn has_policy(&self) -> bool {
        self.policy != Policy::default()
    }

    /// The schedule for a task, and what its items are.
    #[inline(always)]
    pub(super) fn plan(&mut self, task: &Task, background: bool) -> Result<(Rc<Plan>, Grain)> {
        let (key, tactics) =
            (Key::of(task, background), &mut task.communicator.tactics.borrow_mut());
        let mut fitting = Vec::new();
        let (grain, list) = match task.collective {
            Collective::Bcast { .. } => (Grain::Byte, &[][..]),
            Collective::ReduceScatter { lens } => (Grain::Element, lens),
            Collective::Alltoall if key.is_uneven => {
                let slot = tactics.choices.lesson.slot;
                let strategy = self.choose(Op::Alltoall, &key, task.communicator, tactics)?;
                if strategy.name != Op::Alltoall.fallback().name {
                    let blocks = [&task.input, &task.output].map(|it| it.sizes(task.communicator));
                    fitting.extend(blocks.into_iter().flatten().map(|it| usize::from(it <= slot)));
                }
                (Grain::Block(slot), &fitting[..])
            }
            _ if task.operation.is_some() => (Grain::Element, &[][..]),
            _ => (Grain::Block(task.input.item_bytes()), &[][..]),
        };
        let is_same = |listed: &[usize]| listed.len() == list.len() && listed.iter().eq(list);
        match tactics.plans.get(&key).filter(|(listed, _)| is_same(listed)) {
            Some((_, plan)) => Ok((plan.clone(), grain)),
            None => Ok((self.plan_afresh(task, key, list, tactics)?, grain)),
        }
    }

    #[inline(never)]
    fn plan_afresh(
        &mut self,
        task: &Task,
        key: Key,
        list: &[usize],
        tactics: &mut Tactics,
    ) -> Result<Rc<Plan>> {
        let (&Task { communicator, collective, .. }, Key { combining, bytes, .. }) = (task, key);
        let team = communicator.team();
        let op = collective.op(team, combining);
        let strategy = op.map(|op| self.choose(op, &key, communicator, tactics)).transpose()?;
        let fitting: Vec<_> = list.iter().map(|&fits| fits == 1).collect();
        let uneven = (fitting.split_at_checked(team.size).filter(|_| key.is_uneven))
            .map(|(outgoing, incoming)| Uneven { outgoing, incoming });
        let homes = &self.surroundings(communicator, tactics).homes;

        let mut schedule = Schedule::default();
        schedule
            .plan(Brief { team, collective, combining, bytes, homes, uneven }, strategy.as_ref());
        if let Some(strategy) = strategy.filter(|it| it.op.strategy(it.name).is_err()) {
            check(&schedule, task, &key, &strategy)?;
        }
        let (call, root) = super::name(collective, communicator);
        let row = strategy.map(|it| self.statistics.row(it.op.name(), it.name));
        let plan = Rc::new(Plan { fans: schedule.fans_in_and_out(), schedule, call, root, row });
        if tactics.plans.len() == KEPT_PLANS {
            tactics.plans.clear();
        }
        tactics.plans.insert(key, (list.to_vec(), plan.clone()));
        Ok(plan)
    }

    pub(super) fn surroundings(
        &self,
        communicator: &Communicator,
        tactics: &mut Tactics,
    ) -> Rc<Surroundings> {
        let survey = || {
            let home = |rank: &Rank| self.home_of_rank.get(rank.index()).copied().unwrap_or(0);
            let homes: Vec<_> = communicator.group().members().iter().map(home).collect();
            let setting = self.policy.setting(&homes, &self.home_of_rank);
            Rc::new(Surroundings {
                learns: self.policy.learns(setting, homes.len()),
                setting,
                homes,
            })
        };
        tactics.surroundings.get_or_insert_with(survey).clone()
    }

    /// What the communicator, or else the job, has asked for. `None` leaves it to the table.
    pub(super) fn asked<'a>(&'a self, op: Op, choices: &'a Choices) -> Option<&'a str> {
        let asked = choices.chosen[op as usize].as_deref().or(self.policy.forced(op));
        asked.filter(|&name| name != Choice::AUTOMATIC)
    }

    fn choose(
        &self,
        op: Op,
        key: &Key,
        communicator: &Communicator,
        tactics: &mut Tactics,
    ) -> Result<Strategy> {
        match self.asked(op, &tactics.choices) {
            // A program's own strategy knows only blocks of one size.
            Some(name) if key.is_uneven => Ok(*op.strategy(name).unwrap_or(op.fallback())),
            Some(name) => self.find(op, name),
            None if key.is_uneven => Ok(*tactics.choices.lesson.strategy()),
            None => {
                let setting = self.surroundings(communicator, tactics).setting;
                Ok(*self.policy.table.choose(op, setting, communicator.size(), key.bytes))
            }
        }
    }

    fn find(&self, op: Op, name: &str) -> Result<Strategy> {
        let own = self.registered.iter().find(|it| it.op == op && it.name == name);
        let found = own.map_or_else(|| op.strategy(name), Ok).copied();
        found
            .map_err(|unknown| error!(InfoValue, "{unknown}, and those that the program registers"))
    }
}

/// A program's strategy is safe code, so no step of its may name memory or a rank that is not there.
fn check(schedule: &Schedule, task: &Task, key: &Key, strategy: &Strategy) -> Result {
    let size = task.communicator.size();
    let items = match strategy.op {
        Op::Allreduce => [key.len; 2],
        Op::Reduce => [key.len, if matches!(task.output, Items::Absent) { 0 } else { key.len }],
        Op::Bcast => [0, key.bytes],
        Op::Alltoall => [size; 2],
        Op::Allgather => [1, size],
        Op::Barrier => [0; 2],
    };
    match schedule.fault(size, items, task.operation.is_some()) {
        Some(step) => {
            Err(error!(Arg, "the strategy {} plans {step:?}, which cannot be taken", strategy.name))
        }
        None => Ok(()),
    }
}

impl Key {
    #[inline(always)]
    fn of(task: &Task, background: bool) -> Key {
        let Task { communicator, collective, input, output, operation } = task;
        let (call, root) = super::name(*collective, communicator);
        let (len, bytes) = match (*collective, input) {
            (Collective::Reduce { len, .. } | Collective::Allreduce { len }, _) => {
                (len, len * input.item_bytes())
            }
            (Collective::Scan { len } | Collective::Exscan { len }, _) => (len, 0),
            (Collective::Allgather { uniform }, _) => (uniform.into(), output.item_bytes()),
            (Collective::Bcast { .. } | Collective::Alltoall, _) => (0, output.item_bytes()),
            _ => (0, 0),
        };
        let combining = match (operation, input) {
            (Some(operation), Items::Uniform { whole, .. }) => Combining {
                commutative: operation.is_commutative(),
                deferred: background && matches!(operation, Operation::User(_)),
                streams: operation.streams(whole.datatype()),
                in_place: matches!(output, Items::Uniform { whole: it, .. } if it.origin() == whole.origin()),
            },
            _ => Combining::default(),
        };
        let root = root.map_or(usize::MAX, Rank::index);
        Key { call, root, len, bytes, combining, is_uneven: task.is_uneven() }
    }
}

impl Communicator {
    /// Chooses a strategy by name, or with `auto` leaves it to the table, whatever the job's choice.
    /// Every member must do the same between the same two collectives. It sends no message.
    pub fn set_strategy(&self, guard: &mut Guard, op: Op, name: &str) -> Result {
        let name = name.strip_prefix(USER_PREFIX).unwrap_or(name);
        if name != Choice::AUTOMATIC {
            guard.objects.strategies.find(op, name)?;
        }
        self.choose(op, name);
        Ok(())
    }

    pub(crate) fn choose(&self, op: Op, name: &str) {
        self.tactics.borrow_mut().change(|choices| choices.chosen[op as usize] = Some(name.into()));
    }
}

/// Adds a strategy of the program's own, which a communicator or `--strategy OP=user:NAME` can then choose.
/// Every rank must register it before it is used.
pub fn register_strategy(guard: &mut Guard, strategy: Strategy) -> Result {
    let (strategies, Strategy { op, name, .. }) = (&mut guard.objects.strategies, strategy);
    let most = Choice::LONGEST_NAME;
    ensure!(
        Choice::is_name(name),
        Arg,
        "a strategy's name is up to {most} letters, digits, - and _, and not auto"
    );
    ensure!(strategies.find(op, name).is_err(), Arg, "{op} already has a strategy named {name}");
    ensure!(
        strategies.registered.len() < MOST_REGISTERED,
        Arg,
        "at most {MOST_REGISTERED} strategies can be registered"
    );
    strategies.registered.push(strategy);
    Ok(())
}
