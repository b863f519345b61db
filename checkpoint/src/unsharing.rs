//! Copying on write ahead of time, a huge page at once.
//!
//! After a fork, each page that the rank writes costs a fault and a copy. Most ranks rewrite the same
//! memory between any two snapshots, and the kernel gathers that into new huge pages five times as fast.
//! The program cannot tell: neither its mappings nor their contents change.

use std::collections::BTreeMap;

use undying_os::huge_page::{self, BYTES as BLOCK_BYTES};
use undying_os::maps;

use crate::pagemap::{EXCLUSIVE, PAGE, PRESENT, Pagemap};

const PAGES_PER_BLOCK: usize = BLOCK_BYTES / PAGE;
/// With fewer, the faults cost less than copying the block.
const LEAST_REWRITTEN_PAGES: usize = PAGES_PER_BLOCK / 4;
/// A huge page fills the holes in its block.
const LEAST_PRESENT_PAGES: usize = PAGES_PER_BLOCK * 7 / 8;
/// Memory that is new looks rewritten once.
const LEAST_STREAK: u32 = 2;
/// A block that was copied ahead always looks rewritten, so once in this many times it is left alone.
const STREAK_PER_CHECK: u32 = 32;
/// A mapping that is this many times the rank's memory is mostly holes, and too slow to look through.
const MOST_SPARSENESS: u64 = 8;

#[derive(Default)]
pub struct Unsharing {
    /// By a block's address: at how many snapshots in a row it had been rewritten.
    streaks: BTreeMap<usize, u32>,
}

/// A page that the last snapshot does not share has been written since.
fn is_rewritten(pagemap: &Pagemap, block: usize) -> bool {
    let mut entries = [[0; 8]; PAGES_PER_BLOCK];
    let is_read = pagemap.read(block, &mut entries).is_ok();
    let count = |bits| entries.iter().filter(|&&it| u64::from_ne_bytes(it) & bits == bits).count();
    is_read
        && count(PRESENT) >= LEAST_PRESENT_PAGES
        && count(PRESENT | EXCLUSIVE) >= LEAST_REWRITTEN_PAGES
}

fn rewritten_blocks(private_bytes: u64) -> Option<Vec<usize>> {
    let (pagemap, listing) = (Pagemap::open().ok()?, maps::read().ok()?);
    let mappings = maps::parse(&listing).filter(|mapping| {
        let is_dense = mapping.range.len() as u64 <= MOST_SPARSENESS * private_bytes;
        mapping.inode == 0 && mapping.allows(b'w') && is_dense
    });
    let blocks = mappings.flat_map(|mapping| {
        mapping.range.start.div_ceil(BLOCK_BYTES)..mapping.range.end / BLOCK_BYTES
    });
    let blocks = blocks.map(|number| number * BLOCK_BYTES);
    Some(blocks.filter(|&block| is_rewritten(&pagemap, block)).collect())
}

impl Unsharing {
    /// Looks at what has been rewritten. Call it just before a fork, while the last snapshot lives.
    pub fn survey(&mut self, private_bytes: u64) {
        let is_large_enough = private_bytes >= BLOCK_BYTES as u64;
        let blocks = (is_large_enough && huge_page::is_allowed())
            .then(|| rewritten_blocks(private_bytes))
            .flatten();
        let lengthen = |block| (block, self.streaks.get(&block).map_or(1, |streak| streak + 1));
        self.streaks = blocks.into_iter().flatten().map(lengthen).collect();
    }

    /// Takes its own copy of what the rank is likely to rewrite again, and says how much that was.
    pub fn apply(&self) -> u64 {
        /// The program may have barred a few blocks from huge pages.
        const MOST_FAILURES: usize = 8;
        let (mut bytes, mut failures) = (0, 0);
        for (&block, &streak) in &self.streaks {
            if streak >= LEAST_STREAK && streak % STREAK_PER_CHECK != 0 && failures < MOST_FAILURES
            {
                match huge_page::gather(block) {
                    true => bytes += BLOCK_BYTES as u64,
                    false => failures += 1,
                }
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `look` while a fork of this process, made just before `write`, is alive.
    fn beside_fork(memory: &mut [u8], write: impl FnOnce(&mut [u8]), look: impl FnOnce()) {
        // SAFETY: the child only sleeps until it is killed, at the latest by its alarm.
        unsafe {
            let child = libc::fork();
            assert!(child >= 0);
            if child == 0 {
                libc::alarm(60);
                loop {
                    libc::pause();
                }
            }
            write(memory);
            look();
            libc::kill(child, libc::SIGKILL);
            libc::waitpid(child, std::ptr::null_mut(), 0);
        }
    }

    #[test]
    fn only_a_rewritten_block_is_found_and_unsharing_keeps_its_contents() {
        let mut room = vec![1; 3 * BLOCK_BYTES];
        let skip = room.as_ptr().align_offset(BLOCK_BYTES);
        let memory = &mut room[skip..skip + 2 * BLOCK_BYTES];
        let blocks = [0, BLOCK_BYTES].map(|offset| memory.as_ptr() as usize + offset);
        let pagemap = Pagemap::open().unwrap();
        let mut found = Vec::new();
        let mut look = || found.push(blocks.map(|block| is_rewritten(&pagemap, block)));
        beside_fork(
            memory,
            |memory| std::hint::black_box(memory)[BLOCK_BYTES..].fill(2),
            &mut look,
        );
        let mut is_unshared = false;
        beside_fork(memory, |_| is_unshared = huge_page::gather(blocks[0]), &mut look);
        assert_eq!(found, [[false, true], [is_unshared, false]]);
        assert!(memory.iter().enumerate().all(|(at, &byte)| byte == 1 + (at / BLOCK_BYTES) as u8));
    }
}
