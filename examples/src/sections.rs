//! Committees that change at every step. A section needs no set-up, so the ranks outside it take no
//! part, until its chair multicasts the result to them.

use undying::World;
use undying::reduce::Sum;

use crate::{Example, Result, check};

pub const EXAMPLE: Example = Example { title: "Sections", run, messages: STEPS as u64 / 2 };

const STEPS: usize = 300;
/// Enough to be logged once, however many members there are.
const WORDS: usize = 20_000;
const RESULT: i32 = 0;

/// The chair, and about two thirds of the others.
fn committee(step: usize, ranks: usize) -> (Vec<usize>, Vec<usize>) {
    let from_chair = (0..ranks).map(|turn| (step + turn) % ranks);
    from_chair.partition(|&rank| rank == step % ranks || !(rank + step / ranks).is_multiple_of(3))
}

fn run(world: &World) -> Result {
    let mut total = 0;
    for step in 1..=STEPS {
        let (members, outsiders) = committee(step, world.size());
        let mut result = [0];
        if let Some(section) = world.section(&members, 0)? {
            let mut paper = vec![if section.rank() == 0 { step } else { 0 }; WORDS];
            section.broadcast(0, &mut paper)?;
            result[0] = paper.iter().sum::<usize>() * (world.rank() + 1);
            section.all_reduce(&mut result, Sum)?;
            if section.rank() == 0 {
                world.multicast(&outsiders, RESULT, &result)?;
            }
        } else {
            world.receive_into(members[0], RESULT, &mut result)?;
        }
        let weight: usize = members.iter().map(|rank| rank + 1).sum();
        check(result[0] == step * WORDS * weight, "every member was counted once")?;
        total += result[0];
        if world.rank() == 0 && step % 50 == 0 {
            println!("step {step}: ranks {members:?} met, and the total is {total}");
        }
    }
    Ok(())
}
