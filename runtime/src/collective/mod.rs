//! Runs collective schedules over the program's memory.

mod execution;
mod learning;
mod memory;
mod multicast;
mod run;
mod selection;
mod statistics;
pub mod trial;
mod words;

use std::mem::replace;
use std::rc::Rc;

pub(crate) use execution::Execution;
pub(crate) use memory::Workspaces;
pub use multicast::multicast;
pub use selection::register_strategy;
pub(crate) use selection::{Choices, Strategies, Tactics};
pub use undying_collectives::{
    Area, Collective, Op, Request, Root, Schedule, Side, Span, Strategy,
};
pub use words::alltoall_words;
pub(crate) use words::{allgather_words, bcast_words};

use undying_protocol::Rank;
use undying_protocol::label::Call;

use self::memory::{Areas, Places};
use self::run::{Run, Tally};
use crate::session::Guard;
use crate::{Communicator, Data, Operation, Result};

/// The memory behind one of a schedule's areas.
#[derive(Clone, Debug, Default)]
pub enum Items {
    /// This rank has no use for the area.
    #[default]
    Absent,
    /// Each item is `each` consecutive values of `whole`.
    Uniform {
        whole: Data,
        each: usize,
    },
    Listed(Vec<Data>),
}

impl Items {
    #[inline]
    pub fn block(whole: Data) -> Items {
        Items::Uniform { each: whole.count(), whole }
    }

    #[inline]
    pub fn elements(whole: Data) -> Items {
        Items::Uniform { whole, each: 1 }
    }

    /// `whole`, cut into consecutive blocks of these lengths.
    pub fn cut(whole: &Data, lens: impl Iterator<Item = usize>) -> Items {
        let part = |start: &mut usize, len| Some(whole.part(replace(start, *start + len), len));
        Items::Listed(lens.scan(0, part).collect())
    }

    #[inline]
    pub fn span(&self, start: usize, len: usize) -> Data {
        match self {
            Items::Uniform { whole, each } => whole.part(start * each, len * each),
            Items::Listed(blocks) if len == 1 => blocks[start].clone(),
            _ => unreachable!("a schedule names only memory that its collective has"),
        }
    }

    /// The packed size of every item, if they have one.
    #[inline]
    fn item_bytes(&self) -> usize {
        match self {
            Items::Uniform { whole, each } => each * whole.datatype().size(),
            Items::Absent | Items::Listed(_) => 0,
        }
    }

    /// The packed size of each member's block.
    fn sizes(&self, communicator: &Communicator) -> impl Iterator<Item = usize> {
        (0..communicator.size()).map(|block| match self {
            Items::Listed(blocks) => blocks[block].bytes(),
            _ => self.item_bytes(),
        })
    }
}

/// One rank's arguments to a collective. Any neighbours are those of the communicator's topology.
pub struct Task<'a> {
    pub communicator: &'a Rc<Communicator>,
    pub collective: Collective<'a>,
    pub input: Items,
    pub output: Items,
    pub operation: Option<Operation>,
}

impl Task<'_> {
    /// The blocking form.
    #[inline(always)]
    pub fn run(self, guard: &mut Guard) -> Result {
        if self.is_uneven() { learning::run_and_learn(&self, guard) } else { self.execute(guard) }
    }

    /// Whether it is an all-to-all of which no rank knows the whole.
    #[inline(always)]
    fn is_uneven(&self) -> bool {
        matches!(self.collective, Collective::Alltoall)
            && self.communicator.remote_group().is_none()
            && [&self.input, &self.output].iter().any(|items| matches!(items, Items::Listed(_)))
    }

    #[inline(never)]
    fn execute(&self, guard: &mut Guard) -> Result {
        let Task { communicator, input, output, operation, .. } = self;
        let (plan, grain) = guard.objects.strategies.plan(self, false)?;
        let mut places = Places::new(input, output, grain);
        let workspace = places.add_scratch(input, &plan.schedule, &mut guard.objects.workspaces)?;
        let mut run = Run {
            plan: &plan,
            communicator,
            lane: None,
            areas: Areas { input, output, places: &places },
            operation: operation.as_ref(),
            tally: &mut Tally::default(),
        };
        let result = run.finish(guard, 0);
        guard.objects.workspaces.keep(workspace);
        result
    }
}

/// What people call a collective, and which rank of the job is its root.
#[inline(always)]
fn name(collective: Collective, communicator: &Communicator) -> (Call, Option<Rank>) {
    let rooted = |call, root| match root {
        Root::Here => (call, Some(communicator.group().members()[communicator.rank()])),
        Root::Peer(peer) => (call, Some(communicator.peers().members()[peer])),
        Root::Teammate => (call, None),
    };
    match collective {
        Collective::Bcast { root } => rooted(Call::Bcast, root),
        Collective::Gather { root } => rooted(Call::Gather, root),
        Collective::Scatter { root } => rooted(Call::Scatter, root),
        Collective::Reduce { root, .. } => rooted(Call::Reduce, root),
        Collective::Barrier => (Call::Barrier, None),
        Collective::Allgather { .. } => (Call::Allgather, None),
        Collective::Alltoall => (Call::Alltoall, None),
        Collective::Allreduce { .. } => (Call::Allreduce, None),
        Collective::ReduceScatter { .. } => (Call::ReduceScatter, None),
        Collective::Scan { .. } => (Call::Scan, None),
        Collective::Exscan { .. } => (Call::Exscan, None),
        Collective::NeighborAllgather { .. } => (Call::NeighborAllgather, None),
        Collective::NeighborAlltoall { .. } => (Call::NeighborAlltoall, None),
    }
}
