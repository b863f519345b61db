//! The ping-pong and the allreduce of `xtask/programs/bench.c`, with its arguments and its output.

use std::time::Instant;

use undying::World;
use undying::reduce::{Max, Sum};

struct Case<'w> {
    world: &'w World,
    is_sum: bool,
    sent: Vec<f64>,
    received: Vec<f64>,
}

impl Case<'_> {
    /// The seconds that the slowest rank takes.
    fn batch(&mut self, steps: usize) -> undying::Result<f64> {
        let (world, began) = (self.world, Instant::now());
        let rank = world.rank();
        for step in 0..steps {
            if self.is_sum {
                self.received.copy_from_slice(&self.sent);
                world.all_reduce(&mut self.received, Sum)?;
            } else if step % 2 == rank {
                world.send(1 - rank, 0, &self.sent)?;
            } else {
                world.receive_into(1 - rank, 0, &mut self.received)?;
            }
        }
        let mut seconds = [began.elapsed().as_secs_f64()];
        world.all_reduce(&mut seconds, Max)?;
        Ok(seconds[0])
    }

    fn measure(&mut self, seconds: f64) -> undying::Result<f64> {
        let (mut count, mut spent, mut took) = (1, 0.0, self.batch(0)?);
        while spent < seconds / 2.0 {
            count *= 2;
            took = self.batch(count)?;
            spent += took;
        }
        count = 2 * (count as f64 * seconds / took / 2.0 + 1.0) as usize;
        Ok(self.batch(count)? / count as f64)
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let world = World::join()?;
    let words: Vec<_> = std::env::args().skip(1).collect();
    for [operation, bytes, seconds] in words.as_chunks().0 {
        let sent = vec![1.0; bytes.parse::<usize>()? / 8];
        let is_sum = operation == "allreduce";
        let mut case = Case { world: &world, is_sum, received: sent.clone(), sent };
        let time = case.measure(seconds.parse()?)?;
        if world.rank() == 0 {
            println!("{operation} {bytes} {time:e}");
        }
    }
    Ok(world.leave()?)
}
