//! What a message says about itself for the sake of people: its datatype, and its collective.
//!
//! ```text
//!  15          12 11      8 7       5 4    0
//! +--------------+---------+---------+------+
//! | index number | number  | variant | call |      zero in a field means "not known"
//! +--------------+---------+---------+------+
//! ```

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Payload;

/// A machine representation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    /// The x87's 80 bits, padded to 16 bytes.
    F80,
    F128,
}

impl Number {
    pub const LONG_DOUBLE: Number =
        if cfg!(target_arch = "x86_64") { Number::F80 } else { Number::F128 };

    pub const fn size(self) -> usize {
        use Number::*;
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            I128 | F80 | F128 => 16,
        }
    }

    pub fn is_signed_integer(self) -> bool {
        use Number::*;
        matches!(self, I8 | I16 | I32 | I64 | I128)
    }
}

/// What a reduction sees as one value. The variant decides which operations apply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Number(Number),
    Complex(Number),
    Logical(Number),
    Byte,
    /// No operation applies.
    Opaque(Number),
    /// A value and its index, laid out as a C struct.
    Pair(Number, Number),
}

/// A collective, whatever its form: `Gather` also stands for `MPI_Gatherv` and `MPI_Igather`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Call {
    Barrier = 1,
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    NeighborAllgather,
    NeighborAlltoall,
    Finalize,
}

/// In the order of their codes.
const CALLS: [(Call, &str); 14] = [
    (Call::Barrier, "MPI_Barrier"),
    (Call::Bcast, "MPI_Bcast"),
    (Call::Gather, "MPI_Gather"),
    (Call::Scatter, "MPI_Scatter"),
    (Call::Allgather, "MPI_Allgather"),
    (Call::Alltoall, "MPI_Alltoall"),
    (Call::Reduce, "MPI_Reduce"),
    (Call::Allreduce, "MPI_Allreduce"),
    (Call::ReduceScatter, "MPI_Reduce_scatter"),
    (Call::Scan, "MPI_Scan"),
    (Call::Exscan, "MPI_Exscan"),
    (Call::NeighborAllgather, "MPI_Neighbor_allgather"),
    (Call::NeighborAlltoall, "MPI_Neighbor_alltoall"),
    (Call::Finalize, "MPI_Finalize"),
];

const NUMBERS: [Number; 14] = {
    use Number::*;
    [I8, I16, I32, I64, I128, U8, U16, U32, U64, F16, F32, F64, F80, F128]
};

impl Call {
    pub fn all() -> impl Iterator<Item = Call> {
        CALLS.into_iter().map(|(call, _)| call)
    }

    pub fn name(self) -> &'static str {
        CALLS[self as usize - 1].1
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// It follows from the program's arguments alone, so a replay gives the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Label(pub u16);

impl Label {
    #[inline]
    pub fn new(element: Option<Element>, call: Option<Call>) -> Label {
        let (variant, number, index) = match element {
            None => (0, 0, 0),
            Some(Element::Number(number)) => (1, number as u16, 0),
            Some(Element::Complex(number)) => (2, number as u16, 0),
            Some(Element::Logical(number)) => (3, number as u16, 0),
            Some(Element::Byte) => (4, 0, 0),
            Some(Element::Opaque(number)) => (5, number as u16, 0),
            Some(Element::Pair(number, index)) => (6, number as u16, index as u16),
        };
        Label(index << 12 | number << 8 | variant << 5 | call.map_or(0, |call| call as u16))
    }

    #[inline]
    pub fn is_of(self, call: Call) -> bool {
        self.0 & 0x1f == call as u16
    }

    #[inline]
    pub fn call(self) -> Option<Call> {
        CALLS.get(usize::from(self.0 & 0x1f).checked_sub(1)?).map(|&(call, _)| call)
    }

    /// `None` for a datatype that mixes several kinds of value.
    pub fn element(self) -> Option<Element> {
        let number = |shift: u16| NUMBERS.get(usize::from(self.0 >> shift & 0xf)).copied();
        Some(match self.0 >> 5 & 7 {
            1 => Element::Number(number(8)?),
            2 => Element::Complex(number(8)?),
            3 => Element::Logical(number(8)?),
            4 => Element::Byte,
            5 => Element::Opaque(number(8)?),
            6 => Element::Pair(number(8)?, number(12)?),
            _ => return None,
        })
    }
}

/// A payload with a label.
pub struct Labelled<'p, P: ?Sized>(pub &'p P, pub Label);

impl<P: Payload + ?Sized> Payload for Labelled<'_, P> {
    #[inline]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) {
        self.0.read(offset, into);
    }

    #[inline]
    fn label(&self) -> Label {
        self.1
    }
}

impl Labelled<'static, [u8]> {
    /// The empty message with which a step of `call` says that it has been reached.
    #[inline]
    pub fn signal(call: Call) -> Self {
        Labelled(&[], Label::new(None, Some(call)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_gives_back_what_it_was_made_of() {
        use Element::*;
        let kinds = |n| [Number(n), Complex(n), Logical(n), Opaque(n), Pair(n, n), Byte];
        for element in NUMBERS.into_iter().flat_map(kinds).map(Some).chain([None]) {
            for call in Call::all().map(Some).chain([None]) {
                let label = Label::new(element, call);
                assert_eq!((label.element(), label.call()), (element, call));
            }
        }
    }
}
