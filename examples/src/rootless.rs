//! Ranks count primes block by block, and each tells all the others whenever it has finished a
//! block. Nobody waits for anybody, and nobody knows who will speak next.

use serde::{Deserialize, Serialize};
use undying::{Message, World};

use crate::{Example, Result, check, share};

pub const EXAMPLE: Example =
    Example { title: "Rootless broadcasts", run, messages: BLOCKS as u64 / 2 };

const BLOCKS: usize = 1000;
const BLOCK: usize = 10_000;
const PRIMES_BELOW_TEN_MILLION: usize = 664_579;

#[derive(Serialize, Deserialize)]
struct Finding {
    block: usize,
    primes: usize,
}

fn count_primes(block: usize) -> usize {
    let (start, end) = ((block * BLOCK).max(2), (block + 1) * BLOCK);
    let mut is_prime = vec![true; end - start];
    for factor in 2..=end.isqrt() {
        let first = start.next_multiple_of(factor).max(factor * factor);
        (first..end).step_by(factor).for_each(|multiple| is_prime[multiple - start] = false);
    }
    is_prime.into_iter().filter(|&is_prime| is_prime).count()
}

struct Ledger {
    primes: usize,
    /// The block that each rank last told of.
    latest: Vec<Option<usize>>,
}

impl Ledger {
    fn enter(&mut self, Message { source, value }: Message<Finding>) -> Result {
        self.primes += value.primes;
        let before = self.latest[source].replace(value.block);
        check(before.is_none_or(|before| before + 1 == value.block), "each rank's news is in order")
    }
}

fn run(world: &World) -> Result {
    let mut engine = world.engine::<Finding>()?;
    let mut ledger = Ledger { primes: 0, latest: vec![None; world.size()] };
    for block in share(BLOCKS, world) {
        let finding = Finding { block, primes: count_primes(block) };
        engine.broadcast(&finding)?;
        ledger.primes += finding.primes;
        while let Some(news) = engine.try_receive()? {
            ledger.enter(news)?;
        }
    }
    engine.drain()?;
    while let Some(news) = engine.receive()? {
        ledger.enter(news)?;
    }
    engine.close()?;
    for (rank, primes) in world.gather_values(0, &ledger.primes)?.into_iter().enumerate() {
        println!("rank {rank} has heard of {primes} primes below {}", BLOCKS * BLOCK);
    }
    check(ledger.primes == PRIMES_BELOW_TEN_MILLION, "every block was counted once")
}
