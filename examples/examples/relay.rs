//! A token goes round a ring of ranks, each of which keeps its own tally in durable checkpoints.
//! It uses the untyped `World` of the runtime crate.
//!
//!     undying run -n 3 --job-dir job relay 1000
//!     undying resume job

use std::collections::BTreeMap;
use std::error::Error;

use serde::{Deserialize, Serialize};
use undying_runtime::World;

const TOKEN: i32 = 0;
const LAPS_PER_CHECKPOINT: u64 = 100;

#[derive(Default, Serialize, Deserialize)]
struct Tally {
    lap: u64,
    /// How often the token arrived with each last digit.
    digits: BTreeMap<u64, u64>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let laps: u64 = std::env::args().nth(1).ok_or("usage: relay LAPS")?.parse()?;
    let world = World::join()?;
    let checkpoints = world.checkpoints::<Tally>();
    let (next, previous) =
        ((world.rank + 1) % world.size, (world.rank + world.size - 1) % world.size);

    let mut tally = checkpoints.restore()?.unwrap_or_default();
    if world.rank == 0 && tally.lap == 0 {
        world.send(next, TOKEN, &1u64.to_le_bytes());
    }
    while tally.lap < laps {
        let token = u64::from_le_bytes(world.receive(previous, TOKEN).as_slice().try_into()?);
        *tally.digits.entry(token % 10).or_default() += 1;
        tally.lap += 1;
        if world.rank != 0 || tally.lap < laps {
            world.send(next, TOKEN, &(token * 48_271 % 2_147_483_647).to_le_bytes());
        }
        if tally.lap % LAPS_PER_CHECKPOINT == 0 {
            checkpoints.save(&tally)?;
        }
    }
    println!("rank {} saw {:?}", world.rank, tally.digits);
    world.leave();
    Ok(())
}
