//! Ordered sets of the job's ranks.

use std::cell::OnceCell;
use std::rc::Rc;

use undying_protocol::Rank;

use crate::{Result, ensure};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Identical,
    /// The same members in another order.
    Similar,
    Unequal,
}

/// Cheap to clone. No rank is a member twice.
#[derive(Clone, Debug, Default)]
pub struct Group(Rc<Members>);

#[derive(Debug, Default)]
struct Members {
    in_order: Vec<Rank>,
    /// Each member with its place, sorted. Most groups never need it.
    places: OnceCell<Vec<(Rank, u32)>>,
}

impl FromIterator<Rank> for Group {
    fn from_iter<I: IntoIterator<Item = Rank>>(members: I) -> Group {
        Group(Rc::new(Members { in_order: members.into_iter().collect(), places: OnceCell::new() }))
    }
}

impl Group {
    #[inline]
    pub fn members(&self) -> &[Rank] {
        &self.0.in_order
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members().len()
    }

    /// Where `rank` comes in this group.
    #[inline]
    pub fn place_of(&self, rank: Rank) -> Option<usize> {
        if self.members().get(rank.index()) == Some(&rank) {
            return Some(rank.index());
        }
        let places = self.0.places.get_or_init(|| {
            let mut places: Vec<_> = self.iter().zip(0..).collect();
            places.sort_unstable();
            places
        });
        let found = places.binary_search_by_key(&rank, |&(member, _)| member).ok()?;
        Some(places[found].1 as usize)
    }

    pub fn contains(&self, rank: Rank) -> bool {
        self.place_of(rank).is_some()
    }

    pub fn is_subset_of(&self, other: &Group) -> bool {
        self.iter().all(|rank| other.contains(rank))
    }

    pub fn compare(&self, other: &Group) -> Likeness {
        if self.members() == other.members() {
            Likeness::Identical
        } else if self.size() == other.size() && self.is_subset_of(other) {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    /// The members at `places`, which must be distinct.
    pub fn select(&self, places: impl IntoIterator<Item = usize>) -> Group {
        places.into_iter().map(|place| self.members()[place]).collect()
    }

    /// The same, for places that a program has listed.
    pub fn subset(&self, places: &[usize]) -> Result<Group> {
        let (mut listed, last) = (vec![false; self.size()], self.size() as i64 - 1);
        for &place in places {
            ensure!(
                place < self.size(),
                Rank,
                "rank {place} is listed, but the ranks are 0 to {last}"
            );
            ensure!(
                !std::mem::replace(&mut listed[place], true),
                Rank,
                "rank {place} is listed twice"
            );
        }
        Ok(self.select(places.iter().copied()))
    }

    pub fn union(&self, other: &Group) -> Group {
        self.iter().chain(other.iter().filter(|&rank| !self.contains(rank))).collect()
    }

    pub fn intersection(&self, other: &Group) -> Group {
        self.iter().filter(|&rank| other.contains(rank)).collect()
    }

    pub fn difference(&self, other: &Group) -> Group {
        self.iter().filter(|&rank| !other.contains(rank)).collect()
    }

    fn iter(&self) -> impl Iterator<Item = Rank> {
        self.members().iter().copied()
    }
}
