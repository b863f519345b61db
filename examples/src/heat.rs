//! Heat spreading through a square plate with one hot edge. Each rank has a band of its rows.

use undying_runtime::World;

const SIDE: usize = 384;
pub const STEPS: u64 = 6000;
const REPORT_EVERY: u64 = 1000;
const HOT: f64 = 100.0;

const HALO: i32 = 1;
const BAND: i32 = 2;

fn to_bytes(cells: &[f64]) -> Vec<u8> {
    cells.iter().flat_map(|cell| cell.to_le_bytes()).collect()
}

fn from_bytes(bytes: &[u8]) -> Vec<f64> {
    bytes.as_chunks().0.iter().map(|&cell| f64::from_le_bytes(cell)).collect()
}

/// Swaps edge rows with the ranks above and below. The first and last rows of `band` are theirs.
fn exchange_halos(world: &World, band: &mut [f64]) {
    let last = band.len() / SIDE - 1;
    let above = world.rank.checked_sub(1).map(|peer| (peer, 1, 0));
    let below = (world.rank + 1 < world.size).then_some((world.rank + 1, last - 1, last));
    for (peer, edge, _) in above.into_iter().chain(below) {
        world.send(peer, HALO, &to_bytes(&band[edge * SIDE..][..SIDE]));
    }
    for (peer, _, halo) in above.into_iter().chain(below) {
        band[halo * SIDE..][..SIDE].copy_from_slice(&from_bytes(&world.receive(peer, HALO)));
    }
}

fn relax(band: &[f64], next: &mut [f64]) {
    let rows: Vec<_> = band.chunks(SIDE).collect();
    for (around, new) in rows.windows(3).zip(next.chunks_mut(SIDE).skip(1)) {
        for column in 1..SIDE - 1 {
            new[column] = 0.25
                * (around[0][column]
                    + around[2][column]
                    + around[1][column - 1]
                    + around[1][column + 1]);
        }
    }
}

/// Rank 0 prints the plate's mean temperature, and a checksum of every cell.
fn report(world: &World, step: u64, band: &[f64]) {
    world.send(0, BAND, &to_bytes(&band[SIDE..band.len() - SIDE]));
    if world.rank == 0 {
        let plate: Vec<u8> = (0..world.size).flat_map(|rank| world.receive(rank, BAND)).collect();
        let mean = from_bytes(&plate).iter().sum::<f64>() / (SIDE * SIDE) as f64;
        println!(
            "step {step}: mean temperature {mean:.12}, checksum {:08x}",
            crc32fast::hash(&plate)
        );
    }
}

pub fn run(world: &World) {
    let first_row = |rank: u32| SIDE * rank as usize / world.size as usize;
    let rows = first_row(world.rank + 1) - first_row(world.rank);
    // The plate starts warm, so that no cell is ever a slow subnormal number.
    let mut band = vec![1.0; (rows + 2) * SIDE];
    if world.rank == 0 {
        band[..SIDE].fill(HOT);
    }
    let mut next = band.clone();
    for step in 1..=STEPS {
        exchange_halos(world, &mut band);
        relax(&band, &mut next);
        std::mem::swap(&mut band, &mut next);
        if step % REPORT_EVERY == 0 {
            report(world, step, &band);
        }
    }
}
