//! The one interface that every strategy has, ours or a program's.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Schedule;
use crate::strategies::BUILT_IN;

/// A collective that has a choice of strategies, in any of its forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Op {
    /// `Input` and `Output` are vectors.
    Allreduce,
    /// `Output` is the data, and an item is a byte.
    Bcast,
    /// `Input` and `Output` have a block for each rank.
    Alltoall,
    /// `Input` is one block, and `Output` has one for each rank.
    Allgather,
    /// `Input` is a vector, and so is the root's `Output`.
    Reduce,
    /// There is no data.
    Barrier,
}

impl Op {
    /// Every one, in the order of their declaration.
    pub const ALL: [Op; 6] =
        [Op::Allreduce, Op::Bcast, Op::Alltoall, Op::Allgather, Op::Reduce, Op::Barrier];

    /// As the command line spells it.
    pub fn name(self) -> &'static str {
        ["allreduce", "bcast", "alltoall", "allgather", "reduce", "barrier"][self as usize]
    }

    /// The built-in strategies. The first is used where nothing says otherwise.
    pub fn strategies(self) -> impl Iterator<Item = &'static Strategy> + Clone {
        BUILT_IN.iter().filter(move |strategy| strategy.op == self)
    }

    /// The built-in strategy of that name.
    pub fn strategy(self, name: &str) -> Result<&'static Strategy, UnknownName> {
        self.strategies().find(|strategy| strategy.name == name).ok_or_else(|| {
            let known = self.strategies().map(|strategy| strategy.name);
            UnknownName::new(format!("a strategy for {self}"), name, known)
        })
    }

    /// The first built-in strategy, which suits every call.
    pub fn fallback(self) -> &'static Strategy {
        self.strategies().next().expect("every operation has a strategy")
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Op {
    type Err = UnknownName;

    fn from_str(name: &str) -> Result<Op, UnknownName> {
        let unknown =
            || UnknownName::new("an operation with strategies", name, Op::ALL.map(Op::name));
        Op::ALL.into_iter().find(|op| op.name() == name).ok_or_else(unknown)
    }
}

/// A name that is none of those that it could be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name:?} is not {what}; there are {known}")]
pub struct UnknownName {
    what: String,
    name: String,
    known: String,
}

impl UnknownName {
    pub(crate) fn new<'a>(
        what: impl Into<String>,
        name: &str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> UnknownName {
        let known = known.into_iter().collect::<Vec<_>>().join(", ");
        UnknownName { what: what.into(), name: name.chars().take(80).collect(), known }
    }
}

/// One way to carry out a collective.
#[derive(Clone, Copy, Debug)]
pub struct Strategy {
    /// What it carries out.
    pub op: Op,
    /// How users ask for it.
    pub name: &'static str,
    /// One line on what it is good for.
    pub summary: &'static str,
    /// Writes one rank's steps. They must follow from the request alone, and each rank's messages to
    /// another must be received in the order that they are sent.
    pub plan: fn(&mut Schedule, &Request),
}

/// One rank's view of one call. All ranks see the same, but for `rank`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request<'a> {
    /// Whose steps are wanted.
    pub rank: usize,
    /// How many ranks take part.
    pub size: usize,
    /// For a broadcast or a reduce.
    pub root: usize,
    /// The elements of a reduction, or the bytes of a broadcast.
    pub len: usize,
    /// Whether a reduction may combine ranks out of order.
    pub commutative: bool,
    /// The host that each rank first started on. It stays the same when a rank moves.
    pub homes: &'a [u32],
    /// For an all-to-all whose blocks differ in size.
    pub(crate) uneven: Option<Uneven<'a>>,
}

/// Which blocks of an all-to-all fit a block of scratch, by peer. Both ends of a block agree on it.
#[derive(Clone, Copy, Debug)]
pub struct Uneven<'a> {
    /// Those that this rank sends.
    pub outgoing: &'a [bool],
    /// Those that it receives.
    pub incoming: &'a [bool],
}

impl Request<'_> {
    /// Every other rank, starting at the next, so that the ranks do not all serve the same peer first.
    pub fn others(&self) -> impl DoubleEndedIterator<Item = usize> + Clone + use<> {
        let Request { rank, size, .. } = *self;
        (1..size).map(move |turn| (rank + turn) % size)
    }
}
