//! The numbers that name things, each with a type of its own.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

identifier! {
    /// A process's place in the whole job.
    Rank(u32)
}
identifier! {
    /// The label that a sender gives a message.
    Tag(i32)
}
identifier! {
    /// A communicator's private message space.
    Context(u64)
}
identifier! {
    /// A message's place in its lane, from 0.
    Sequence(u64)
}
identifier! {
    /// A receive's place among all that its rank has posted, from 0.
    Posting(u64)
}
identifier! {
    /// Which life of a rank or daemon this is, from 1.
    Incarnation(u32)
}
identifier! {
    /// A logical offset in a stream. It stays valid wherever the bytes are kept.
    Position(u64)
}

impl Rank {
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// Every rank of a job of `size` ranks.
    pub fn all(size: u32) -> impl Iterator<Item = Rank> + Clone {
        (0..size).map(Rank)
    }
}

impl Context {
    /// The contexts of other communicators are hashes.
    pub const WORLD: Context = Context(0);
    pub const SELF: Context = Context(1);
    /// The barrier in `MPI_Finalize`.
    pub const FINALIZE: Context = Context(u64::MAX);
}

impl Position {
    pub const START: Position = Position(0);
    /// As a floor, says that nothing in the stream is needed.
    pub const END: Position = Position(u64::MAX);

    pub fn plus(self, bytes: usize) -> Position {
        Position(self.0 + bytes as u64)
    }
}
