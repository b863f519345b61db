//! Runs collective schedules over the program's memory.

mod execution;
mod words;

use std::rc::Rc;

pub(crate) use execution::{Execution, Workspace};
pub use undying_collectives::{Collective, Root};
pub use words::{allgather_words, alltoall_words, bcast_words};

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

    #[inline]
    pub fn span(&self, start: usize, len: usize) -> Data {
        match self {
            Items::Uniform { whole, each } => whole.part(start * each, len * each),
            Items::Listed(blocks) if len == 1 => blocks[start].clone(),
            _ => unreachable!("a schedule names only memory that its collective has"),
        }
    }
}

/// One rank's arguments to a collective.
pub struct Task<'a> {
    pub communicator: &'a Rc<Communicator>,
    pub collective: Collective<'a>,
    pub input: Items,
    pub output: Items,
    pub operation: Option<Operation>,
}

impl Task<'_> {
    /// The blocking form.
    #[inline]
    pub fn run(self, guard: &mut Guard) -> Result {
        let mut execution = Execution::new(&mut guard.objects, self, None)?;
        let result = execution.finish(guard);
        execution.recycle(guard);
        result
    }
}
