//! Reduction operations.

mod kernels;
mod merge;
mod soft;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::num::NonZeroU8;
use std::rc::Rc;

use crate::datatype::{Data, Datatype, Element};
use crate::session::Guard;
use crate::{Result, error};
use kernels::Kernel;
pub(crate) use merge::Merge;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predefined {
    Max,
    Min,
    Sum,
    Product,
    LogicalAnd,
    BitAnd,
    LogicalOr,
    BitOr,
    LogicalXor,
    BitXor,
    MinLocation,
    MaxLocation,
    Replace,
    Keep,
}

/// The program's own operation.
pub trait UserOperation {
    fn is_commutative(&self) -> bool;

    /// `right = left ∘ right`. It must release the lock while the program's code runs.
    fn combine(&self, guard: &mut Guard, left: &Data, right: &Data);
}

/// An operation, bound to the datatype that it will be applied to.
#[derive(Clone)]
pub enum Operation {
    Builtin(Builtin),
    User(Rc<dyn UserOperation>),
}

#[derive(Clone, Copy)]
pub struct Builtin {
    kernel: Kernel,
    /// The bytes of an element, a power of two. Pairs have none, since they may have padding.
    width: Option<NonZeroU8>,
}

impl Builtin {
    /// Any datatype that holds one kind of element will do, not only a predefined one.
    #[inline(always)]
    pub fn new(operation: Predefined, datatype: &Datatype) -> Result<Builtin> {
        let kernel = datatype.element().and_then(|element| kernels::find(operation, element));
        let width = NonZeroU8::new(match datatype.element() {
            Some(Element::Number(number) | Element::Logical(number)) => number.size() as u8,
            Some(Element::Complex(number)) => 2 * number.size() as u8,
            Some(Element::Byte) => 1,
            _ => 0,
        });
        kernel
            .map(|kernel| Builtin { kernel, width })
            .ok_or_else(|| error!(Op, "op ({operation:?}) is not defined on datatype"))
    }

    /// `right = left ∘ right`. Both must have the datatype that this was made for.
    pub(crate) fn combine(self, left: &Data, right: &Data) {
        assert_eq!(left.count(), right.count());
        // SAFETY: both sides describe valid memory with the same layout, and the kernel was chosen
        // for the elements in it.
        right.datatype().element_rows(right.count(), |at, count| unsafe {
            let [left, right] = [left, right].map(|side| side.origin().wrapping_offset(at));
            (self.kernel)(left, right, right, count)
        });
    }
}

impl Operation {
    pub fn is_commutative(&self) -> bool {
        match self {
            Operation::Builtin(_) => true,
            Operation::User(user) => user.is_commutative(),
        }
    }

    /// Whether a [`Merge`] can apply it to arrays of `datatype`.
    #[inline]
    pub(crate) fn streams(&self, datatype: &Datatype) -> bool {
        matches!(self, Operation::Builtin(Builtin { width: Some(_), .. })) && datatype.is_run(2)
    }

    /// `right = left ∘ right`.
    pub fn combine(&self, guard: &mut Guard, left: &Data, right: &Data) {
        match self {
            Operation::Builtin(builtin) => builtin.combine(left, right),
            Operation::User(user) => user.combine(guard, left, right),
        }
    }
}
