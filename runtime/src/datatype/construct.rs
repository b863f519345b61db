//! The constructors that all others reduce to.

use std::rc::Rc;

use super::{Basic, Block, Datatype, Edge, Element, Number, Shape};
use crate::{Result, error};

/// `count` of `datatype` in a row, `displacement` bytes from the origin.
#[derive(Clone, Debug)]
pub struct Member {
    pub displacement: isize,
    pub count: usize,
    pub datatype: Rc<Datatype>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bound {
    Lower,
    Upper,
}

impl Datatype {
    /// A predefined type. `external` is its size in external32, where that is not its size here.
    pub fn predefined(element: Element, external: Option<usize>) -> Rc<Datatype> {
        let (number, numbers) = match element {
            Element::Pair(value, index) => return Datatype::pair(value, index, external),
            Element::Complex(number) => (number, 2),
            Element::Byte => (Number::U8, 1),
            Element::Number(number) | Element::Logical(number) | Element::Opaque(number) => {
                (number, 1)
            }
        };
        let size = number.size() * numbers;
        let external_size = external.unwrap_or(size);
        Rc::new(Datatype {
            shape: Shape::Basic(Basic { number, numbers, external: external_size / numbers }),
            size,
            external_size,
            basics: 1,
            upper: Edge { at: size as isize, explicit: false },
            true_upper: size as isize,
            alignment: number.size(),
            element: Some(element),
            atomic: true,
            ..Datatype::empty()
        })
    }

    fn pair(value: Number, index: Number, external: Option<usize>) -> Rc<Datatype> {
        let member = |displacement: usize, number, external| Member {
            displacement: displacement as isize,
            count: 1,
            datatype: Datatype::predefined(Element::Number(number), external),
        };
        let members = vec![
            member(0, value, external.map(|both| both - index.size())),
            member(value.size().next_multiple_of(index.size()), index, None),
        ];
        let pair = Datatype::list(members).expect("two numbers cannot overflow").padded();
        Rc::new(Datatype { element: Some(Element::Pair(value, index)), atomic: true, ..pair })
    }

    /// `MPI_LB` or `MPI_UB`.
    pub fn marker(bound: Bound) -> Rc<Datatype> {
        let mut marker = Datatype::empty();
        marker.lower.explicit = bound == Bound::Lower;
        marker.upper.explicit = bound == Bound::Upper;
        Rc::new(marker)
    }

    pub fn contiguous(count: usize, child: &Rc<Datatype>) -> Result<Rc<Datatype>> {
        Datatype::strided(1, count, 0, child)
    }

    /// `count` blocks of `length` children each, `stride` bytes apart.
    pub fn strided(
        count: usize,
        length: usize,
        stride: isize,
        child: &Rc<Datatype>,
    ) -> Result<Rc<Datatype>> {
        let build = || {
            let mut whole = Datatype::empty();
            let children = count.checked_mul(length)?;
            if children > 0 {
                let (blocks, block) = (reach(count, stride)?, reach(length, child.extent())?);
                whole.absorb(
                    child,
                    children,
                    blocks.0.checked_add(block.0)?,
                    blocks.1.checked_add(block.1)?,
                    true,
                )?;
                whole.dense = child.is_run(length)
                    && (count == 1 || stride == (length * child.size) as isize);
                whole.shape = Shape::Strided { count, length, stride, child: child.clone() };
            }
            Some(whole)
        };
        finish(build())
    }

    pub fn indexed(members: Vec<Member>) -> Result<Rc<Datatype>> {
        finish(Datatype::list(members))
    }

    /// Like [`Datatype::indexed`], with the extent padded as a C compiler would pad it.
    pub fn structure(members: Vec<Member>) -> Result<Rc<Datatype>> {
        finish(Datatype::list(members).map(Datatype::padded))
    }

    pub fn resized(child: &Rc<Datatype>, lower: isize, extent: isize) -> Result<Rc<Datatype>> {
        let members = vec![Member { displacement: 0, count: 1, datatype: child.clone() }];
        finish(Datatype::list(members).and_then(|whole| whole.bounded(lower, extent)))
    }

    pub(super) fn bounded(self, lower: isize, extent: isize) -> Option<Datatype> {
        let edge = |at| Edge { at, explicit: true };
        Some(Datatype { lower: edge(lower), upper: edge(lower.checked_add(extent)?), ..self })
    }

    fn empty() -> Datatype {
        Datatype {
            shape: Shape::Listed(Vec::new()),
            size: 0,
            external_size: 0,
            basics: 0,
            lower: Edge::default(),
            upper: Edge::default(),
            true_lower: 0,
            true_upper: 0,
            alignment: 1,
            dense: true,
            element: None,
            atomic: false,
        }
    }

    pub(super) fn list(members: Vec<Member>) -> Option<Datatype> {
        let mut whole = Datatype::empty();
        let mut blocks = Vec::with_capacity(members.len());
        let mut first = true;
        for member in members {
            let Member { displacement, count, datatype: ref child } = member;
            if count == 0 || (child.size == 0 && !child.lower.explicit && !child.upper.explicit) {
                continue;
            }
            let (offset, end) = (whole.size, whole.true_upper);
            let (low, high) = reach(count, child.extent())?;
            whole.absorb(
                child,
                count,
                displacement.checked_add(low)?,
                displacement.checked_add(high)?,
                first,
            )?;
            first = false;
            if child.size > 0 {
                whole.dense &=
                    child.is_run(count) && (offset == 0 || displacement + child.true_lower == end);
                blocks.push(Block { member, offset });
            }
        }
        whole.shape = Shape::Listed(blocks);
        Some(whole)
    }

    /// Accounts for `count` children whose origins range from `low` to `high`.
    fn absorb(
        &mut self,
        child: &Datatype,
        count: usize,
        low: isize,
        high: isize,
        first: bool,
    ) -> Option<()> {
        let lower = Edge { at: low.checked_add(child.lower.at)?, ..child.lower };
        let upper = Edge { at: high.checked_add(child.upper.at)?, ..child.upper };
        self.lower = if first { lower } else { self.lower.outermost(lower, isize::min) };
        self.upper = if first { upper } else { self.upper.outermost(upper, isize::max) };
        self.upper.at.checked_sub(self.lower.at)?;
        if child.size == 0 {
            return Some(());
        }
        let (start, end) =
            (low.checked_add(child.true_lower)?, high.checked_add(child.true_upper)?);
        if self.size == 0 {
            (self.true_lower, self.true_upper, self.element) = (start, end, child.element);
        } else {
            (self.true_lower, self.true_upper) =
                (self.true_lower.min(start), self.true_upper.max(end));
            self.element = self.element.filter(|_| self.element == child.element);
        }
        self.true_upper.checked_sub(self.true_lower)?;
        self.size = self.size.checked_add(count.checked_mul(child.size)?)?;
        isize::try_from(self.size).ok()?;
        self.external_size += count * child.external_size;
        self.basics += count * child.basics;
        self.alignment = self.alignment.max(child.alignment);
        Some(())
    }

    fn padded(mut self) -> Datatype {
        if !self.upper.explicit && !self.lower.explicit {
            self.upper.at += (-self.extent()).rem_euclid(self.alignment as isize);
        }
        self
    }
}

impl Edge {
    fn outermost(self, other: Edge, pick: fn(isize, isize) -> isize) -> Edge {
        match (self.explicit, other.explicit) {
            (true, false) => self,
            (false, true) => other,
            _ => Edge { at: pick(self.at, other.at), ..self },
        }
    }
}

/// The least and greatest of `count` offsets that start at 0 and lie `step` apart.
fn reach(count: usize, step: isize) -> Option<(isize, isize)> {
    let last = isize::try_from(count - 1).ok()?.checked_mul(step)?;
    Some((last.min(0), last.max(0)))
}

pub(super) fn finish(datatype: Option<Datatype>) -> Result<Rc<Datatype>> {
    datatype
        .map(Rc::new)
        .ok_or_else(|| error!(Arg, "the new datatype's size or extent overflows 63 bits"))
}
