//! The kinds of value that datatypes are built from.

pub use undying_protocol::label::{Element, Number};

/// A datatype with no parts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Basic {
    pub number: Number,
    /// Two for a complex value, otherwise one.
    pub numbers: usize,
    /// The bytes that one number takes in external32.
    pub external: usize,
}
