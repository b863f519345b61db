//! Timing the strategies of one job's ranks, for `undying tune`.

use std::rc::Rc;

use undying_collectives::Setting;

use super::{Collective, Items, Op, Root, Task, bcast_words};
use crate::operation::Builtin;
use crate::session::{self, enter};
use crate::{Communicator, Data, Operation, Predefined, Result};

/// The root stays for this many calls, so that both a stream of calls and a lone one count.
const CALLS_PER_ROOT: usize = 8;

/// Every rank of the job makes the same calls of it.
pub struct Trial {
    world: Rc<Communicator>,
    subject: Rc<Communicator>,
    memory: [Vec<i64>; 2],
}

impl Trial {
    /// Only after [`session::init`].
    pub fn of_world() -> Trial {
        let (rank, size) = session::rank_and_size(&enter());
        let world = Communicator::world(rank, size);
        Trial { subject: Rc::new(world.duplicate()), world: Rc::new(world), memory: <_>::default() }
    }

    pub fn communicator(&self) -> &Communicator {
        &self.world
    }

    pub fn setting(&self) -> Setting {
        let tactics = &mut self.world.tactics.borrow_mut();
        enter().objects.strategies.surroundings(&self.world, tactics).setting
    }

    /// The seconds that `calls` take, by rank 0's clock, with `bytes` in a vector or block.
    pub fn time(&mut self, op: Op, strategy: &str, bytes: usize, calls: usize) -> Result<f64> {
        self.subject.set_strategy(&mut enter(), op, strategy)?;
        let (each, size) = (bytes / size_of::<i64>(), self.world.size());
        let blocks = if matches!(op, Op::Alltoall | Op::Allgather) { size } else { 1 };
        self.memory.iter_mut().for_each(|memory| memory.resize(each * blocks, 1));
        let (Trial { world, subject, memory: [input, output] }, mut began) = (self, 0.0);
        Data::with_words(input, |input| {
            Data::with_words(output, |output| {
                // The first call makes the schedule, and is not counted.
                for call in 0..=calls {
                    let root = call / CALLS_PER_ROOT % size;
                    task(subject, op, root, each, (&input, &output))?.run(&mut enter())?;
                    if call == 0 || call == calls {
                        task(world, Op::Barrier, 0, 0, (&input, &output))?.run(&mut enter())?;
                    }
                    if call == 0 {
                        began = session::wtime();
                    }
                }
                Ok(())
            })
        })?;
        let own = vec![(session::wtime() - began).to_bits() as i64];
        Ok(f64::from_bits(bcast_words(&mut enter(), world, 0, own)?[0] as u64))
    }
}

fn task<'a>(
    communicator: &'a Rc<Communicator>,
    op: Op,
    root: usize,
    len: usize,
    (input, output): (&Data, &Data),
) -> Result<Task<'a>> {
    let root = if root == communicator.rank() { Root::Here } else { Root::Peer(root) };
    let (collective, each) = match op {
        Op::Allreduce => (Collective::Allreduce { len }, 1),
        Op::Reduce => (Collective::Reduce { root, len }, 1),
        Op::Bcast => (Collective::Bcast { root }, len),
        Op::Alltoall => (Collective::Alltoall, len),
        Op::Allgather => (Collective::Allgather { uniform: true }, len),
        Op::Barrier => (Collective::Barrier, 0),
    };
    let sum = || Builtin::new(Predefined::Sum, input.datatype()).map(Operation::Builtin);
    let operation = matches!(op, Op::Allreduce | Op::Reduce).then(sum).transpose()?;
    let [input, output] =
        [input, output].map(|whole| Items::Uniform { whole: whole.clone(), each });
    Ok(Task { communicator, collective, input, output, operation })
}
