//! Ranks in rows. A parcel goes along its sender's row to its receiver's column, and then down that,
//! so a rank talks to about `2√p` others. With a single row, every parcel goes straight there.

use serde::{Deserialize, Serialize};

/// The way that bundles of messages take. Every rank must ask for the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Routing {
    /// Direct for brackets on up to 16 ranks and streams on up to 256, and the mesh beyond.
    #[default]
    Auto,
    /// A bundle for each receiver.
    Direct,
    /// Two hops, so that each of `p` ranks talks to about `2√p` others.
    Mesh,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Mesh {
    pub rank: usize,
    pub size: usize,
    pub columns: usize,
}

impl Mesh {
    /// [`Routing::Auto`] is direct on up to `few` ranks.
    pub fn new(rank: usize, size: usize, routing: Routing, few: usize) -> Mesh {
        let is_direct = routing == Routing::Direct || routing == Routing::Auto && size <= few;
        Mesh { rank, size, columns: if is_direct { size } else { (size - 1).isqrt() + 1 } }
    }

    pub fn is_direct(self) -> bool {
        self.columns == self.size
    }

    /// Who takes `source`'s parcels for a column. Where the last row is short, the one above helps.
    pub fn relay(self, source: usize, column: usize) -> usize {
        let relay = source - source % self.columns + column;
        if relay < self.size { relay } else { relay - self.columns }
    }

    /// The ranks whose relay this one is, itself among them.
    pub fn feeders(self) -> impl Iterator<Item = usize> {
        let column = self.rank % self.columns;
        let two_rows = self.rank - column..self.size.min(self.rank - column + 2 * self.columns);
        two_rows.filter(move |&source| self.relay(source, column) == self.rank)
    }

    /// The ranks of this one's column, row by row.
    pub fn column(self) -> impl ExactSizeIterator<Item = usize> {
        (self.rank % self.columns..self.size).step_by(self.columns)
    }

    pub fn sources(self) -> Vec<usize> {
        self.feeders().chain(self.column()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Mesh, Routing};

    #[test]
    fn the_feeders_of_a_column_are_all_ranks_in_order() {
        for size in 1..80 {
            let of = |rank| Mesh::new(rank, size, Routing::Mesh, 0);
            for rank in 0..size {
                assert!(of(rank).column().flat_map(|relay| of(relay).feeders()).eq(0..size));
                assert!(of(rank).sources().len() <= 3 * of(rank).columns);
            }
        }
    }
}
