//! Conjugate gradients for Poisson's equation on a square, with halos that arrive while the rank
//! works on its inner rows, and checkpoints.

use serde::{Deserialize, Serialize};
use undying::World;
use undying::reduce::{Max, Sum};

use crate::{Example, Result, check, share};

pub const EXAMPLE: Example = Example { title: "Conjugate gradients", run, messages: 900 };

const SIDE: usize = 160;
const TOLERANCE: f64 = 1e-9;
const MOST_ITERATIONS: u64 = 2000;
const CHECKPOINT_EVERY: u64 = 100;
const HALO: i32 = 0;

/// Each vector is this rank's rows of the square.
#[derive(Serialize, Deserialize)]
struct Solver {
    iteration: u64,
    solution: Vec<f64>,
    residual: Vec<f64>,
    direction: Vec<f64>,
    residual_squared: f64,
}

/// The five-point Laplacian of `rows`, which have zeros all round the square.
fn apply(world: &World, rows: &[f64]) -> undying::Result<Vec<f64>> {
    let last = rows.len() - SIDE;
    let below = Some(world.rank() + 1).filter(|&peer| peer < world.size());
    let edges = [(world.rank().checked_sub(1), 0), (below, last)];
    let mut halos = [[0.0; SIDE]; 2];
    let mut product = undying::scope(|scope| {
        for ((peer, edge), halo) in edges.into_iter().zip(&mut halos) {
            let Some(peer) = peer else { continue };
            scope.receive(world, peer, HALO, halo)?;
            world.send(peer, HALO, &rows[edge..][..SIDE])?;
        }
        let cell = |at: usize| {
            let sideways =
                [at.checked_sub(1), Some(at + 1)].map(|it| it.filter(|it| it / SIDE == at / SIDE));
            let around = sideways.into_iter().chain([at.checked_sub(SIDE), Some(at + SIDE)]);
            4.0 * rows[at] - around.filter_map(|at| rows.get(at?)).sum::<f64>()
        };
        undying::Result::Ok((0..rows.len()).map(cell).collect::<Vec<_>>())
    })?;
    for ((_, edge), halo) in edges.into_iter().zip(&halos) {
        add(&mut product[edge..], -1.0, halo);
    }
    Ok(product)
}

fn add(sum: &mut [f64], factor: f64, other: &[f64]) {
    sum.iter_mut().zip(other).for_each(|(sum, other)| *sum += factor * other);
}

fn dot(world: &World, left: &[f64], right: &[f64]) -> undying::Result<f64> {
    let mut sum = [left.iter().zip(right).map(|(left, right)| left * right).sum()];
    world.all_reduce(&mut sum, Sum).map(|()| sum[0])
}

impl Solver {
    fn iterate(&mut self, world: &World) -> Result {
        let product = apply(world, &self.direction)?;
        let length = self.residual_squared / dot(world, &self.direction, &product)?;
        add(&mut self.solution, length, &self.direction);
        add(&mut self.residual, -length, &product);
        let squared = dot(world, &self.residual, &self.residual)?;
        let old = std::mem::replace(&mut self.direction, self.residual.clone());
        add(&mut self.direction, squared / self.residual_squared, &old);
        (self.iteration, self.residual_squared) = (self.iteration + 1, squared);
        Ok(())
    }
}

fn run(world: &World) -> Result {
    let checkpoints = world.checkpoints::<Solver>();
    check(world.size() <= SIDE, "there is a row for every rank; use fewer ranks")?;
    let rows = share(SIDE, world);
    let exact: Vec<_> = (rows.start * SIDE..rows.end * SIDE).map(|at| (at % 17) as f64).collect();
    let residual = apply(world, &exact)?;
    let start = Solver {
        iteration: 0,
        solution: vec![0.0; exact.len()],
        residual_squared: dot(world, &residual, &residual)?,
        direction: residual.clone(),
        residual,
    };

    let mut solver = checkpoints.restore()?.unwrap_or(start);
    while solver.residual_squared.sqrt() > TOLERANCE && solver.iteration < MOST_ITERATIONS {
        solver.iterate(world)?;
        if solver.iteration % CHECKPOINT_EVERY == 0 {
            if world.rank() == 0 {
                println!(
                    "iteration {}: residual {:e}",
                    solver.iteration,
                    solver.residual_squared.sqrt()
                );
            }
            checkpoints.save(&solver)?;
        }
    }

    let errors = solver.solution.iter().zip(&exact).map(|(found, exact)| (found - exact).abs());
    let mut error = [errors.fold(0.0, f64::max)];
    world.all_reduce(&mut error, Max)?;
    if world.rank() == 0 {
        println!("solved in {} iterations, to within {:e}", solver.iteration, error[0]);
    }
    check(error[0] < 1e-6 && solver.residual_squared.is_finite(), "the solution is the known one")
}
