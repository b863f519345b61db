//! A breadth-first search of a graph whose vertices are dealt round the ranks. Each level is one
//! bracketed iteration, with a tiny message for every edge.

use undying::reduce::Sum;
use undying::{Routing, World};

use crate::{Example, Result, check};

pub const EXAMPLE: Example =
    Example { title: "A search in bracketed iterations", run, messages: 60 };

const VERTICES: usize = 200_003;

fn neighbours(vertex: usize) -> [usize; 3] {
    [2 * vertex + 1, vertex * vertex + 7, vertex + 1000].map(|other| other % VERTICES)
}

/// Gives a level to those of `found` that have none, and returns them.
fn visit(levels: &mut [Option<u64>], level: u64, found: impl Iterator<Item = usize>) -> Vec<usize> {
    let is_new =
        |&vertex: &usize| levels[vertex].is_none() && levels[vertex].replace(level).is_none();
    found.filter(is_new).collect()
}

fn search_alone() -> Vec<Option<u64>> {
    let (mut levels, mut level) = (vec![None; VERTICES], 0);
    let mut frontier = visit(&mut levels, level, 0..1);
    while !frontier.is_empty() {
        level += 1;
        frontier = visit(&mut levels, level, frontier.into_iter().flat_map(neighbours));
    }
    levels
}

fn run(world: &World) -> Result {
    let mut brackets = world.brackets::<usize>(Routing::Mesh)?;
    let mut levels = vec![None; VERTICES];
    let mut frontier = visit(&mut levels, 0, (world.rank() == 0).then_some(0).into_iter());
    loop {
        let iteration = brackets.begin()?;
        for vertex in frontier.into_iter().flat_map(neighbours) {
            brackets.send(iteration, vertex % world.size(), &vertex)?;
        }
        let (level, found) = (iteration.number() + 1, brackets.end(iteration)?);
        frontier = visit(&mut levels, level, found.into_iter().map(|message| message.value));
        let mut reached = [frontier.len()];
        world.all_reduce(&mut reached, Sum)?;
        match reached {
            [0] => break,
            [count] if world.rank() == 0 && level % 3 == 0 => {
                println!("level {level}: {count} vertices")
            }
            _ => {}
        }
    }
    brackets.close()?;
    let mut own = levels.into_iter().zip(search_alone()).skip(world.rank()).step_by(world.size());
    check(own.all(|(found, alone)| found == alone), "the levels are those of a search on one rank")
}
