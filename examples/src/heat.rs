//! Heat spreading through a square plate with one hot edge. Each rank has a band of its rows.

use undying::World;
use undying::reduce::Sum;

use crate::{Example, Result, check, share};

pub const EXAMPLE: Example = Example { title: "Heat diffusion", run, messages: STEPS };

const SIDE: usize = 384;
const STEPS: u64 = 6000;
const REPORT_EVERY: u64 = 1000;
const HOT: f64 = 100.0;
/// The plate starts warm, so that no cell is ever a slow subnormal number.
const WARM: f64 = 1.0;
const HALO: i32 = 1;

type Row = [f64; SIDE];

/// Swaps edge rows with the ranks above and below. The first and last rows of `band` are theirs.
fn exchange_halos(world: &World, band: &mut [Row]) -> Result {
    let last = band.len() - 1;
    let above = world.rank().checked_sub(1).map(|peer| (peer, 1, 0));
    let below = (world.rank() + 1 < world.size()).then_some((world.rank() + 1, last - 1, last));
    for (peer, edge, _) in above.into_iter().chain(below) {
        world.send(peer, HALO, &band[edge])?;
    }
    for (peer, _, halo) in above.into_iter().chain(below) {
        world.receive_into(peer, HALO, &mut band[halo])?;
    }
    Ok(())
}

fn relax(band: &[Row], next: &mut [Row]) {
    for (around, new) in band.windows(3).zip(&mut next[1..]) {
        let (up, row, down) = (&around[0], &around[1], &around[2]);
        for column in 1..SIDE - 1 {
            new[column] = 0.25 * (up[column] + down[column] + row[column - 1] + row[column + 1]);
        }
    }
}

/// The heat that the next step brings into this band from the plate's edges.
fn inflow(world: &World, band: &[Row]) -> f64 {
    let last = band.len() - 1;
    let sides = band[1..last].iter().map(|row| row[0] - row[1] + row[SIDE - 1] - row[SIDE - 2]);
    let across = |edge: &Row, row: &Row| (1..SIDE - 1).map(|at| edge[at] - row[at]).sum::<f64>();
    let top = (world.rank() == 0).then(|| across(&band[0], &band[1]));
    let bottom = (world.rank() + 1 == world.size()).then(|| across(&band[last], &band[last - 1]));
    0.25 * sides.chain(top).chain(bottom).sum::<f64>()
}

/// Rank 0 prints the plate's mean temperature, and a checksum of every cell.
fn report(world: &World, step: u64, band: &[Row], gained: f64) -> Result {
    let mut gained = [gained];
    world.reduce(0, &mut gained, Sum)?;
    let plate = world.gather_values(0, &band[1..band.len() - 1].concat())?.concat();
    if world.rank() == 0 {
        let cells = (SIDE * SIDE) as f64;
        let mean = plate.iter().sum::<f64>() / cells;
        let checksum = crc32fast::hash(undying::bytemuck::cast_slice(&plate));
        println!("step {step}: mean temperature {mean:.12}, checksum {checksum:08x}");
        check((mean - WARM - gained[0] / cells).abs() < 1e-9, "all heat came in by the edges")?;
    }
    Ok(())
}

fn run(world: &World) -> Result {
    check(world.size() <= SIDE, "there is a row for every rank; use fewer ranks")?;
    let mut band = vec![[WARM; SIDE]; share(SIDE, world).len() + 2];
    if world.rank() == 0 {
        band[0].fill(HOT);
    }
    let (mut next, mut gained) = (band.clone(), 0.0);
    for step in 1..=STEPS {
        exchange_halos(world, &mut band)?;
        gained += inflow(world, &band);
        relax(&band, &mut next);
        std::mem::swap(&mut band, &mut next);
        if step % REPORT_EVERY == 0 {
            report(world, step, &band, gained)?;
        }
    }
    Ok(())
}
