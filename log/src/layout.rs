//! Where everything lies in a host's memory. Only touched pages take room.
//!
//! ```text
//! | preamble | gates | orders, by rank | common | rank 0's part | daemon 0's part | rank 1's part | ...
//!   the agent writes these             everyone
//!
//! rank's part    | board | live, volatile and durable needs | prologue ends | notebook | messages | journal |
//! volume         | slots in use, and hollow | opened | discarded | cuts | their generations | directory | segment 0 | segment 1 | ...
//! daemon's part  | board | spilled | waived | dropped | reported | alerts | spill directory | loans | inbox |
//! ```
//!
//! The rows of marks hold one word for each of the rank's streams.

use std::ops::Range;

use undying_protocol::Rank;
use undying_protocol::custody::STREAMS;
use undying_protocol::stream::StreamId;

use crate::board::{Orders, Signals};
use crate::epochs::{Custody, Epochs};
use crate::notebook::NOTEBOOK_BYTES;
use crate::{Gates, Loan};

pub const SEGMENT_BYTES: usize = 256 << 10;
/// The size of the table in which the ranks of a host note the files that they change.
pub const SHARED_TABLE_WORDS: usize = 1 << 17;

pub const PREAMBLE_BYTES: usize = 64 << 10;
/// A multiple of every page size, since parts are mapped one by one.
const PART_ALIGNMENT: usize = 64 << 10;
/// Room for a board, or for a volume's counters.
pub const BOARD_BYTES: usize = 512;

const CUSTODY_BYTES: usize = STREAMS.len() * size_of::<Custody>();

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub ranks: u32,
    /// Segments in each volume, and in each rank's share of the spill file.
    pub slots: usize,
    pub spill_slots: usize,
}

fn aligned(bytes: usize) -> usize {
    bytes.next_multiple_of(PART_ALIGNMENT)
}

impl Layout {
    pub fn streams(&self) -> usize {
        StreamId::count(self.ranks)
    }

    /// Where a row of marks starts, from the start of its part or volume. Rows share no cache line.
    pub fn row(&self, index: usize) -> usize {
        BOARD_BYTES + index * (8 * self.streams()).next_multiple_of(128)
    }

    pub fn gates(&self) -> usize {
        PREAMBLE_BYTES
    }

    pub fn orders(&self, rank: Rank) -> usize {
        self.gates() + size_of::<Gates>() + rank.index() * size_of::<Orders>()
    }

    pub fn common(&self) -> Range<usize> {
        let start = aligned(self.orders(Rank(self.ranks)));
        let each = size_of::<Signals>() + CUSTODY_BYTES;
        let fixed = BOARD_BYTES + 8 * SHARED_TABLE_WORDS + size_of::<Epochs>();
        start..start + aligned(fixed + self.ranks as usize * each)
    }

    pub fn shared_table(&self) -> usize {
        self.common().start + BOARD_BYTES
    }

    pub fn signals(&self, rank: Rank) -> usize {
        self.shared_table() + 8 * SHARED_TABLE_WORDS + rank.index() * size_of::<Signals>()
    }

    pub fn epochs(&self) -> usize {
        self.signals(Rank(self.ranks))
    }

    pub fn custody(&self, rank: Rank) -> usize {
        self.epochs() + size_of::<Epochs>() + rank.index() * CUSTODY_BYTES
    }

    /// Where a volume's segments start, from the start of the volume.
    pub fn segments(&self) -> usize {
        aligned(self.row(4) + 8 * self.slots)
    }

    pub fn volume_bytes(&self) -> usize {
        self.segments() + self.slots * SEGMENT_BYTES
    }

    fn rank_part_bytes(&self) -> usize {
        aligned(self.row(4)) + NOTEBOOK_BYTES + 2 * self.volume_bytes()
    }

    /// Where the loans start, from the start of the daemon's part.
    pub fn loans(&self) -> usize {
        (self.row(5) + 8 * self.spill_slots).next_multiple_of(align_of::<Loan>())
    }

    fn daemon_part_bytes(&self) -> usize {
        aligned(self.loans() + self.ranks as usize * size_of::<Loan>()) + self.volume_bytes()
    }

    pub fn rank_part(&self, rank: Rank) -> Range<usize> {
        let start =
            self.common().end + rank.index() * (self.rank_part_bytes() + self.daemon_part_bytes());
        start..start + self.rank_part_bytes()
    }

    pub fn daemon_part(&self, rank: Rank) -> Range<usize> {
        let start = self.rank_part(rank).end;
        start..start + self.daemon_part_bytes()
    }

    pub fn total(&self) -> usize {
        self.rank_part(Rank(self.ranks)).start
    }
}
