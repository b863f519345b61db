//! A k-nomial tree for every origin. All are turns of one shape, so a rank has the same
//! `(k - 1) log_k p` neighbours on either side, whoever sends. With `k ≥ p` nobody relays.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Trees {
    pub rank: usize,
    pub size: usize,
    /// At least 2, and at most the size if that is more.
    radix: usize,
}

impl Trees {
    pub fn new(rank: usize, size: usize, radix: usize) -> Trees {
        Trees { rank, size, radix: radix.min(size).max(2) }
    }

    fn distance_from(self, origin: usize) -> usize {
        (self.rank + self.size - origin) % self.size
    }

    /// The place value of the lowest digit that is not zero. For zero, the first beyond the size.
    fn lowest_place(self, distance: usize) -> usize {
        let mut place = 1;
        while place < self.size && distance.is_multiple_of(place * self.radix) {
            place *= self.radix;
        }
        place
    }

    /// The steps below `limit` that change one digit under `place`, the longest subtrees first.
    fn steps(self, place: usize, limit: usize) -> impl Iterator<Item = usize> {
        let lower = move |&place: &usize| (place > 1).then_some(place / self.radix);
        std::iter::successors(lower(&place), lower).flat_map(move |place| {
            (1..self.radix).map(move |digit| digit * place).take_while(move |&step| step < limit)
        })
    }

    pub fn parent(self, origin: usize) -> Option<usize> {
        let distance = self.distance_from(origin);
        let step = distance % (self.lowest_place(distance) * self.radix);
        (distance > 0).then(|| (self.rank + self.size - step) % self.size)
    }

    pub fn children(self, origin: usize) -> impl Iterator<Item = usize> {
        let distance = self.distance_from(origin);
        let steps = self.steps(self.lowest_place(distance), self.size - distance);
        steps.map(move |step| (self.rank + step) % self.size)
    }

    /// Every parent and child that this rank has in any tree.
    pub fn neighbours(self) -> impl Iterator<Item = usize> {
        let steps = self.steps(self.lowest_place(0), self.size);
        steps.flat_map(move |step| [step, self.size - step].map(|up| (self.rank + up) % self.size))
    }
}

#[cfg(test)]
mod tests {
    use super::Trees;

    #[test]
    fn every_rank_but_the_origin_is_the_child_of_its_parent_alone() {
        for (size, radix) in (1..70).flat_map(|size| [2, 3, 8, usize::MAX].map(|k| (size, k))) {
            let (origin, mut parents) = (size / 3, vec![None; size]);
            let of = |rank| Trees::new(rank, size, radix);
            for rank in 0..size {
                for child in of(rank).children(origin) {
                    assert_eq!(parents[child].replace(rank), None);
                    assert!(of(child).neighbours().any(|peer| peer == rank));
                    assert!(of(rank).neighbours().any(|peer| peer == child));
                }
            }
            for (rank, &parent) in parents.iter().enumerate() {
                assert_eq!((of(rank).parent(origin), parent.is_none()), (parent, rank == origin));
            }
        }
    }
}
