//! What the predefined datatypes and operations are.

use std::rc::Rc;

use undying_runtime::Element::{self, Byte, Complex, Logical, Opaque, Pair};
use undying_runtime::Number::{self, *};
use undying_runtime::datatype::Bound;
use undying_runtime::{Datatype, Predefined};

use crate::abi::*;

const LONG_DOUBLE: Number = Number::LONG_DOUBLE;

/// Each row: the handles that share an element, and their size in external32 if it differs.
macro_rules! datatypes {
    ($($($name:ident)+ => $element:expr $(, external $external:literal)?;)*) => {
        vec![$((&[$(($name, stringify!($name))),+][..], $element, None$(.or(Some($external)))?)),*]
    };
}

/// Each with its handle and its name.
pub fn datatypes() -> impl Iterator<Item = (i32, &'static str, Rc<Datatype>)> {
    let number = Element::Number;
    let rows = datatypes! {
        MPI_CHAR MPI_CHARACTER MPI_SIGNED_CHAR MPI_INT8_T MPI_INTEGER1 => number(I8);
        MPI_SHORT MPI_INT16_T MPI_INTEGER2 => number(I16);
        MPI_INT MPI_INT32_T MPI_INTEGER MPI_INTEGER4 => number(I32);
        MPI_LONG => number(I64), external 4;
        MPI_LONG_LONG_INT MPI_INT64_T MPI_INTEGER8 MPI_AINT MPI_OFFSET MPI_COUNT => number(I64);
        MPI_INTEGER16 => number(I128);
        MPI_UNSIGNED_CHAR MPI_UINT8_T => number(U8);
        MPI_UNSIGNED_SHORT MPI_UINT16_T => number(U16);
        MPI_UNSIGNED MPI_UINT32_T => number(U32);
        MPI_UNSIGNED_LONG => number(U64), external 4;
        MPI_UNSIGNED_LONG_LONG MPI_UINT64_T => number(U64);
        MPI_REAL2 MPIX_C_FLOAT16 => number(F16);
        MPI_FLOAT MPI_REAL MPI_REAL4 => number(F32);
        MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8 => number(F64);
        MPI_LONG_DOUBLE => number(LONG_DOUBLE);
        MPI_REAL16 => number(F128);
        MPI_COMPLEX4 => Complex(F16);
        MPI_C_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8 => Complex(F32);
        MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16 => Complex(F64);
        MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX => Complex(LONG_DOUBLE);
        MPI_COMPLEX32 => Complex(F128);
        MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL1 => Logical(U8);
        MPI_LOGICAL2 => Logical(I16);
        MPI_LOGICAL MPI_LOGICAL4 => Logical(I32);
        MPI_LOGICAL8 => Logical(I64);
        MPI_LOGICAL16 => Logical(I128);
        MPI_BYTE => Byte;
        MPI_PACKED => Opaque(U8);
        MPI_WCHAR => Opaque(U32), external 2;
        MPI_SHORT_INT => Pair(I16, I32);
        MPI_2INT MPI_2INTEGER => Pair(I32, I32);
        MPI_LONG_INT => Pair(I64, I32), external 8;
        MPI_FLOAT_INT => Pair(F32, I32);
        MPI_DOUBLE_INT => Pair(F64, I32);
        MPI_LONG_DOUBLE_INT => Pair(LONG_DOUBLE, I32);
        MPI_2REAL => Pair(F32, F32);
        MPI_2DOUBLE_PRECISION => Pair(F64, F64);
    };
    let markers = [
        (MPI_LB, "MPI_LB", Datatype::marker(Bound::Lower)),
        (MPI_UB, "MPI_UB", Datatype::marker(Bound::Upper)),
    ];
    let named = rows.into_iter().flat_map(|(names, element, external)| {
        let layout = Datatype::predefined(element, external);
        names.iter().map(move |&(handle, name)| (handle, name, layout.clone()))
    });
    named.chain(markers)
}

#[inline]
pub fn operation(handle: i32) -> Option<Predefined> {
    Some(match handle {
        MPI_MAX => Predefined::Max,
        MPI_MIN => Predefined::Min,
        MPI_SUM => Predefined::Sum,
        MPI_PROD => Predefined::Product,
        MPI_LAND => Predefined::LogicalAnd,
        MPI_BAND => Predefined::BitAnd,
        MPI_LOR => Predefined::LogicalOr,
        MPI_BOR => Predefined::BitOr,
        MPI_LXOR => Predefined::LogicalXor,
        MPI_BXOR => Predefined::BitXor,
        MPI_MINLOC => Predefined::MinLocation,
        MPI_MAXLOC => Predefined::MaxLocation,
        MPI_REPLACE => Predefined::Replace,
        MPI_NO_OP => Predefined::Keep,
        _ => return None,
    })
}
