//! Cost: 2·(√p − 1)·(α + √p·n·β)
//!
//! Traffic, if p is a square: 2·p·(√p − 1) messages of √p·n bytes
//!
//! The ranks fill a grid, row by row. A block goes along its row to the column of its destination,
//! and then along that column. Where the last row has a gap, the rank above the gap stands in.

use super::relay::relay;
use crate::{Area, Op, Request, Schedule, Strategy};

pub(super) const STRATEGY: Strategy = Strategy {
    op: Op::Alltoall,
    name: "mesh",
    summary: "blocks go along a row, then a column: two hops, for small blocks",
    plan,
};

#[derive(Clone, Copy)]
struct Grid {
    size: usize,
    width: usize,
}

impl Grid {
    /// The rank through which `source` reaches `column`.
    fn corner(self, source: usize, column: usize) -> usize {
        let corner = source - source % self.width + column;
        if corner < self.size { corner } else { corner - self.width }
    }

    fn column(self, column: usize) -> impl ExactSizeIterator<Item = usize> + Clone {
        (column..self.size).step_by(self.width)
    }

    /// The ranks that reach their column through `corner`. They are consecutive.
    fn sources(self, corner: usize) -> std::ops::Range<usize> {
        let start = corner - corner % self.width;
        start..if corner + self.width < self.size { start + self.width } else { self.size }
    }

    /// Where the block for `rank` lies, when the blocks are sorted by column.
    fn by_column(self, rank: usize) -> usize {
        let column = rank % self.width;
        column * (self.size / self.width) + column.min(self.size % self.width) + rank / self.width
    }
}

fn plan(schedule: &mut Schedule, request: &Request) {
    let Request { rank, size, .. } = *request;
    let grid = Grid { size, width: (size - 1).isqrt() + 1 };
    let (blocks, transit) = (Area::Scratch(0), Area::Scratch(1));
    let (column, sources) = (grid.column(rank % grid.width), grid.sources(rank));
    let height = column.len();
    let for_column = |column| blocks.span(grid.by_column(column), grid.column(column).len());
    let from_source = |source: usize| transit.span((source - sources.start) * height, height);
    let from_corner = |corner| blocks.span(grid.sources(corner).start, grid.sources(corner).len());

    let route = |schedule: &mut Schedule| {
        // This rank's block for itself is not relayed, but it has a place among those that are.
        schedule.clear(blocks.item(grid.by_column(rank)));
        for column in 0..grid.width {
            match grid.corner(rank, column) {
                corner if corner == rank => schedule.copy(for_column(column), from_source(rank)),
                corner => schedule.send(corner, for_column(column)),
            }
        }
        for source in sources.clone().filter(|&source| source != rank) {
            schedule.receive(source, from_source(source));
        }
        let parcel = from_corner(rank);
        let rows = column.clone().enumerate().cycle().skip(rank / grid.width + 1).take(height);
        // This rank's own row comes last, so its parcel stays where it belongs.
        for (row, peer) in rows {
            for source in sources.clone() {
                schedule.copy(transit.item(from_source(source).start + row), blocks.item(source));
            }
            if peer != rank {
                schedule.send(peer, parcel);
            }
        }
        for corner in column.clone().filter(|&corner| corner != rank) {
            schedule.receive(corner, from_corner(corner));
        }
    };
    relay(schedule, request, |peer| grid.by_column(peer), |peer| peer, route);
}
