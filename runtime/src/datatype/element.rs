//! The kinds of value that datatypes are built from.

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

    pub(crate) fn is_signed_integer(self) -> bool {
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

/// A datatype with no parts.
#[derive(Clone, Copy, Debug)]
pub(super) struct Basic {
    pub number: Number,
    /// Two for a complex value, otherwise one.
    pub numbers: usize,
    /// The bytes that one number takes in external32.
    pub external: usize,
}
