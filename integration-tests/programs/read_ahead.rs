//! Passes a line of a file round a ring in each step, and takes a checkpoint after it.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};

use undying_runtime::World;

fn main() -> Result<(), Box<dyn Error>> {
    let world = World::join()?;
    let checkpoints = world.checkpoints::<()>();
    let mut lines = BufReader::new(File::open("table")?).lines();
    lines.next();
    checkpoints.restore()?;
    let mut last = Vec::new();
    for line in lines {
        world.send((world.rank + 1) % world.size, 0, line?.as_bytes());
        last = world.receive((world.rank + world.size - 1) % world.size, 0);
        println!("rank {}: {}", world.rank, str::from_utf8(&last)?.trim());
        checkpoints.save(&())?;
    }
    fs::write(format!("out.{}", world.rank), last)?;
    world.leave();
    Ok(())
}
