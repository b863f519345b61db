//! Cartesian grids and graphs laid over a communicator's ranks.

use undying_collectives::Neighbor;

#[derive(Clone, Debug)]
pub enum Topology {
    Cartesian(Grid),
    /// Every rank's neighbours.
    Graph(Vec<Vec<usize>>),
    /// This rank's edges only.
    Distributed(Adjacency),
}

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub len: usize,
    pub periodic: bool,
}

/// Ranks are numbered in row-major order.
#[derive(Clone, Debug)]
pub struct Grid(pub Vec<Axis>);

#[derive(Clone, Copy, Debug)]
pub struct WeightedEdge {
    pub peer: usize,
    pub weight: i32,
}

#[derive(Clone, Debug)]
pub struct Adjacency {
    pub sources: Vec<WeightedEdge>,
    pub destinations: Vec<WeightedEdge>,
    pub weighted: bool,
}

/// One rank's edges, in the order that neighbourhood collectives use them.
#[derive(Debug)]
pub struct Neighborhood {
    pub sources: Vec<Neighbor>,
    pub destinations: Vec<Neighbor>,
    /// The blocks in each buffer. At the end of a grid, a block has no edge.
    pub incoming_blocks: usize,
    pub outgoing_blocks: usize,
}

impl Axis {
    /// Wraps `coordinate` onto a periodic axis; `None` if it is off the end of another.
    pub fn locate(self, coordinate: i64) -> Option<usize> {
        let len = self.len as i64;
        (self.periodic || (0..len).contains(&coordinate))
            .then(|| coordinate.rem_euclid(len) as usize)
    }
}

impl Grid {
    pub fn size(&self) -> usize {
        self.stride_after(0)
    }

    pub fn coordinate(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride_after(axis + 1) % self.0[axis].len
    }

    /// The rank that lies `distance` from `rank` along `axis`.
    pub fn shift(&self, rank: usize, axis: usize, distance: i64) -> Option<usize> {
        let (here, stride) = (self.coordinate(rank, axis), self.stride_after(axis + 1));
        Some(rank - here * stride + self.0[axis].locate(here as i64 + distance)? * stride)
    }

    /// The grid of the `kept` axes that passes through `rank`, and its members.
    pub fn slice(&self, rank: usize, kept: &[bool]) -> (Grid, Vec<usize>) {
        let axes = self.0.iter().zip(kept).filter(|(_, kept)| **kept).map(|(axis, _)| *axis);
        let aligned = |other: &usize| {
            (0..kept.len()).all(|axis| {
                kept[axis] || self.coordinate(*other, axis) == self.coordinate(rank, axis)
            })
        };
        (Grid(axes.collect()), (0..self.size()).filter(aligned).collect())
    }

    fn stride_after(&self, axes: usize) -> usize {
        self.0[axes..].iter().fold(1, |product, axis| axis.len.saturating_mul(product))
    }

    /// On a periodic axis of one or two ranks, both neighbours are the same rank. What it sends
    /// downwards, first, comes from above, so the block from above is received first.
    fn neighborhood(&self, rank: usize) -> Neighborhood {
        let edges = |order: [usize; 2]| {
            let blocks = (0..self.0.len()).flat_map(|axis| order.map(|side| 2 * axis + side));
            let edge = |block: usize| {
                let peer = self.shift(rank, block / 2, if block % 2 == 1 { 1 } else { -1 })?;
                Some(Neighbor { peer, block })
            };
            blocks.filter_map(edge).collect()
        };
        let blocks = 2 * self.0.len();
        Neighborhood {
            sources: edges([1, 0]),
            destinations: edges([0, 1]),
            incoming_blocks: blocks,
            outgoing_blocks: blocks,
        }
    }
}

impl Topology {
    pub(crate) fn neighborhood(&self, rank: usize) -> Neighborhood {
        fn numbered(peers: impl Iterator<Item = usize>) -> Vec<Neighbor> {
            peers.enumerate().map(|(block, peer)| Neighbor { peer, block }).collect()
        }
        let (sources, destinations) = match self {
            Topology::Cartesian(grid) => return grid.neighborhood(rank),
            Topology::Graph(graph) => {
                (numbered(graph[rank].iter().copied()), numbered(graph[rank].iter().copied()))
            }
            Topology::Distributed(edges) => (
                numbered(edges.sources.iter().map(|edge| edge.peer)),
                numbered(edges.destinations.iter().map(|edge| edge.peer)),
            ),
        };
        Neighborhood {
            incoming_blocks: sources.len(),
            outgoing_blocks: destinations.len(),
            sources,
            destinations,
        }
    }
}

/// The `count` factors of `product`, largest first, with the least spread between largest and
/// smallest. `None` only if `count` is 0 and `product` is not 1.
pub fn balanced_factors(product: usize, count: usize) -> Option<Vec<usize>> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = None;
    search_factors(product, count, &divisors, &mut Vec::new(), &mut best);
    best
}

/// Extends `chosen` in every way that could beat `best`, using only `divisors`.
fn search_factors(
    rest: usize,
    count: usize,
    divisors: &[usize],
    chosen: &mut Vec<usize>,
    best: &mut Option<Vec<usize>>,
) {
    let spread = |factors: &[usize]| {
        factors.first().zip(factors.last()).map_or(0, |(first, last)| first - last)
    };
    let beats = |factors: &[usize], best: &Option<Vec<usize>>| {
        best.as_ref().is_none_or(|best| spread(factors) < spread(best))
    };
    if rest == 1 {
        let mut factors = chosen.clone();
        factors.resize(count, 1);
        if beats(&factors, best) {
            *best = Some(factors);
        }
        return;
    }
    let left = (count - chosen.len()) as u32;
    for (index, &factor) in divisors.iter().enumerate() {
        if rest.is_multiple_of(factor) && factor.saturating_pow(left) >= rest {
            chosen.push(factor);
            if beats(chosen, best) {
                search_factors(rest / factor, count, &divisors[..=index], chosen, best);
            }
            chosen.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn factors_are_as_close_as_they_can_be() {
        assert_eq!(balanced_factors(6, 2), Some(vec![3, 2]));
        assert_eq!(balanced_factors(7, 3), Some(vec![7, 1, 1]));
        assert_eq!(balanced_factors(72, 2), Some(vec![9, 8]));
        assert_eq!(balanced_factors(16, 3), Some(vec![4, 2, 2]));
        assert_eq!(balanced_factors(1, 0), Some(vec![]));
        assert_eq!(balanced_factors(2, 0), None);
    }

    #[test]
    fn only_periodic_axes_wrap() {
        let grid = Grid(vec![Axis { len: 2, periodic: false }, Axis { len: 3, periodic: true }]);
        assert_eq!(grid.shift(5, 1, 1), Some(3));
        assert_eq!(grid.shift(5, 0, 1), None);
        assert_eq!(grid.shift(5, 0, -1), Some(2));
        assert_eq!(grid.slice(4, &[true, false]).1, [1, 4]);
    }
}
