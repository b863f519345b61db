//! Learning the strategy for an all-to-all whose blocks differ in size.
//!
//! In every other collective each rank knows the size of the whole, and the table decides call by
//! call. Here a rank sees only its own blocks. So each counts them by size, and every so many calls
//! the ranks add up their counts and draw the same lesson from the sum. No clock is read.

use serde::{Deserialize, Serialize};

use crate::{Op, Setting, Strategy, Table};

/// Class `k` holds the blocks of up to `SMALLEST << k` bytes, and the last one all larger ones too.
const CLASSES: usize = 24;
const SMALLEST: usize = 8;
/// The first lesson comes soon, and the others seldom enough for their allreduce not to show.
const FIRST_PERIOD: u64 = 8;
const PERIOD: u64 = 64;
/// A relayed block is padded to its slot, so the rare large ones go by themselves.
const COVERED_PERCENT: i64 = 90;
const WIDEST_SLOT: usize = 4096;

/// One rank's counts since the last lesson.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Observations {
    calls: u64,
    /// How many empty blocks it had for others, and then how many of each class.
    pub blocks: [i64; 1 + CLASSES],
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lesson {
    strategy: String,
    /// The size of a block of scratch, in bytes.
    pub slot: usize,
}

impl Observations {
    /// Counts one call's blocks for other ranks. True if it is time for a lesson.
    pub fn add(&mut self, sizes: impl Iterator<Item = usize>) -> bool {
        for size in sizes {
            let class = size.div_ceil(SMALLEST).next_power_of_two().ilog2() as usize;
            self.blocks[if size == 0 { 0 } else { CLASSES.min(1 + class) }] += 1;
        }
        self.calls += 1;
        self.calls % PERIOD == FIRST_PERIOD
    }
}

impl Lesson {
    /// `blocks` is the sum of every rank's counts.
    pub fn draw(blocks: &[i64], table: &Table, setting: Setting, ranks: usize) -> Lesson {
        let (empty, classes) = (blocks[0], &blocks[1..]);
        let (filled, mut covered) = (classes.iter().sum::<i64>(), 0);
        let class = classes.iter().position(|&count| {
            covered += count;
            100 * covered >= COVERED_PERCENT * filled
        });
        let typical = SMALLEST << class.unwrap_or(0);
        // Relaying carries the empty blocks too, where sending directly skips them.
        let strategy = match filled >= empty {
            true => table.choose(Op::Alltoall, setting, ranks, typical),
            false => Op::Alltoall.fallback(),
        };
        Lesson { strategy: strategy.name.into(), slot: typical.min(WIDEST_SLOT) }
    }

    pub fn strategy(&self) -> &'static Strategy {
        Op::Alltoall.strategy(&self.strategy).unwrap_or(Op::Alltoall.fallback())
    }
}

/// What holds until the first lesson.
impl Default for Lesson {
    fn default() -> Lesson {
        Lesson { strategy: Op::Alltoall.fallback().name.into(), slot: 256 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lesson(sizes: &[(usize, usize)]) -> (&'static str, usize) {
        let table = "undying-tuning 1\nalltoall shared 2 0 mesh\nalltoall shared 2 512 pairwise";
        let mut seen = Observations::default();
        seen.add(sizes.iter().flat_map(|&(count, size)| std::iter::repeat_n(size, count)));
        let lesson = Lesson::draw(&seen.blocks, &table.parse().unwrap(), Setting::Shared, 16);
        (lesson.strategy().name, lesson.slot)
    }

    #[test]
    fn the_lesson_follows_the_sizes_and_the_pattern() {
        assert_eq!(lesson(&[(100, 24)]), ("mesh", 32));
        assert_eq!(lesson(&[(95, 8), (5, usize::MAX / 2)]), ("mesh", 8));
        assert_eq!(lesson(&[(50, 8), (50, 1 << 20)]), ("pairwise", WIDEST_SLOT));
        assert_eq!(lesson(&[(10, 24), (90, 0)]).0, "direct");
    }

    #[test]
    fn lessons_come_at_fixed_calls() {
        let mut seen = Observations::default();
        let due: Vec<_> = (1..200).filter(|_| seen.add([].into_iter())).collect();
        assert_eq!(due, [8, 72, 136]);
    }
}
