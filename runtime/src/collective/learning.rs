//! The ranks' exchange of what they have seen of uneven all-to-alls. It happens inside a blocking call
//! that all of them count alike, so all switch together, and a replay switches at the same call.

use std::rc::Rc;

use undying_collectives::{Lesson, Op};

use super::words::sum_words;
use super::{Items, Task};
use crate::session::Guard;
use crate::{Communicator, Result};

#[inline(never)]
pub(super) fn run_and_learn(task: &Task, guard: &mut Guard) -> Result {
    let communicator = task.communicator;
    let is_due = observe(guard, communicator, &task.input);
    let result = task.execute(guard);
    if is_due { result.and(learn(guard, communicator)) } else { result }
}

/// True if it is time for a lesson.
fn observe(guard: &Guard, communicator: &Communicator, blocks: &Items) -> bool {
    let (strategies, tactics) = (&guard.objects.strategies, &mut communicator.tactics.borrow_mut());
    let for_others =
        blocks.sizes(communicator).enumerate().filter(|&(peer, _)| peer != communicator.rank());
    strategies.surroundings(communicator, tactics).learns
        && strategies.asked(Op::Alltoall, &tactics.choices).is_none()
        && tactics.choices.observations.add(for_others.map(|(_, bytes)| bytes))
}

fn learn(guard: &mut Guard, communicator: &Rc<Communicator>) -> Result {
    let mut blocks =
        std::mem::take(&mut communicator.tactics.borrow_mut().choices.observations.blocks);
    sum_words(guard, communicator, &mut blocks)?;
    let (strategies, tactics) = (&guard.objects.strategies, &mut communicator.tactics.borrow_mut());
    let setting = strategies.surroundings(communicator, tactics).setting;
    let lesson = Lesson::draw(&blocks, &strategies.policy.table, setting, communicator.size());
    if lesson != tactics.choices.lesson {
        tactics.change(|choices| choices.lesson = lesson);
    }
    Ok(())
}
