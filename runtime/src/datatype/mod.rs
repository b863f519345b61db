//! Datatypes: where a message's bytes lie in memory.
//!
//! A datatype is a tree that is never flattened, so its memory does not grow with its counts.

mod array;
mod construct;
mod data;
mod external;
#[cfg(test)]
mod tests;
mod walk;

use std::rc::Rc;

pub use array::{Distribution, Slab};
pub use construct::{Bound, Member};
pub use data::Data;
pub use undying_protocol::label::{Element, Number};

#[derive(Debug)]
pub struct Datatype {
    shape: Shape,
    /// Packed bytes.
    size: usize,
    external_size: usize,
    /// How many basic values it holds.
    basics: usize,
    lower: Edge,
    upper: Edge,
    /// Where the first byte of data lies, and the byte after the last.
    true_lower: isize,
    true_upper: isize,
    alignment: usize,
    /// The packed bytes lie in order, with no gaps, from `true_lower`.
    dense: bool,
    /// The one kind of value that it holds, if there is only one.
    element: Option<Element>,
    /// It is a single `element`.
    atomic: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Edge {
    at: isize,
    /// Set by the program rather than by the data. It then outranks every edge that is not.
    explicit: bool,
}

#[derive(Debug)]
enum Shape {
    Basic(Basic),
    /// `count` blocks of `length` children each, `stride` bytes apart.
    Strided {
        count: usize,
        length: usize,
        stride: isize,
        child: Rc<Datatype>,
    },
    /// No block is empty.
    Listed(Vec<Block>),
}

/// A datatype with no parts.
#[derive(Clone, Copy, Debug)]
struct Basic {
    number: Number,
    /// Two for a complex value, otherwise one.
    numbers: usize,
    /// The bytes that one number takes in external32.
    external: usize,
}

#[derive(Debug)]
struct Block {
    member: Member,
    /// The packed bytes in the blocks before this one.
    offset: usize,
}

impl Datatype {
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn external_size(&self) -> usize {
        self.external_size
    }

    pub fn lower_bound(&self) -> isize {
        self.lower.at
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.upper.at - self.lower.at
    }

    pub fn true_lower_bound(&self) -> isize {
        self.true_lower
    }

    pub fn true_extent(&self) -> isize {
        self.true_upper - self.true_lower
    }

    pub fn element(&self) -> Option<Element> {
        self.element
    }

    /// The size of `count` of these, if they are one run of bytes that starts at their origin.
    #[inline(always)]
    pub fn plain_bytes(&self, count: usize) -> Option<usize> {
        count.checked_mul(self.size).filter(|_| self.true_lower == 0 && self.is_run(count))
    }

    /// Whether `count` of these in a row are one run of bytes.
    #[inline]
    pub(crate) fn is_run(&self, count: usize) -> bool {
        self.dense && (count <= 1 || self.extent() == self.size as isize)
    }

    /// The offsets of the first byte that `count` of these touch, and of the byte after the last.
    pub(crate) fn footprint(&self, count: usize) -> (isize, isize) {
        let last = count.saturating_sub(1) as isize * self.extent();
        (self.true_lower + last.min(0), self.true_upper + last.max(0))
    }

    /// How many basic values fill `bytes` packed bytes, or `None` if the last is cut short.
    pub fn basics_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, |datatype| datatype.size, |datatype| datatype.basics)
    }

    /// How many packed bytes the first `basics` values take.
    pub fn bytes_of(&self, basics: usize) -> Option<usize> {
        self.convert(basics, |datatype| datatype.basics, |datatype| datatype.size)
    }

    /// Measures by `to` the prefix of an array of these that measures `amount` by `from`.
    fn convert(
        &self,
        amount: usize,
        from: fn(&Self) -> usize,
        to: fn(&Self) -> usize,
    ) -> Option<usize> {
        if amount == 0 {
            return Some(0);
        }
        let mut total = amount.checked_div(from(self))?.checked_mul(to(self))?;
        let mut rest = amount % from(self);
        match &self.shape {
            Shape::Basic(_) => (rest == 0).then_some(total),
            Shape::Strided { child, .. } => Some(total + child.convert(rest, from, to)?),
            Shape::Listed(blocks) => {
                for Member { count, datatype, .. } in blocks.iter().map(|block| &block.member) {
                    let here = rest.min(count * from(datatype));
                    total += datatype.convert(here, from, to)?;
                    rest -= here;
                }
                Some(total)
            }
        }
    }
}
