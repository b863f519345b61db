//! The loops of the predefined operations, one for each kind of element that an operation takes.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use super::Predefined::{self, *};
use super::soft;
use crate::datatype::{Element, Number};

/// `right[i] = left[i] ∘ right[i]` for `count` elements, which need not be aligned.
pub(super) type Kernel = unsafe fn(left: *const u8, right: *mut u8, count: usize);

macro_rules! kernel {
    ($element:ty, |$left:ident, $right:ident| $result:expr) => {
        Some(|left: *const u8, right: *mut u8, count: usize| {
            let (left, right) = (left.cast::<$element>(), right.cast::<$element>());
            for index in 0..count {
                // SAFETY: whoever calls a `Kernel` vouches for `count` elements on each side.
                unsafe {
                    let ($left, $right) =
                        (left.add(index).read_unaligned(), right.add(index).read_unaligned());
                    right.add(index).write_unaligned($result);
                }
            }
        })
    };
}

/// Evaluates one of two expressions, with `$T` as the Rust type of an integer or of a float.
macro_rules! with_type {
    ($number:expr, $T:ident, $integer:expr, $float:expr) => {
        with_type!(@arms $number, $T,
            I8 i8 => $integer, I16 i16 => $integer, I32 i32 => $integer, I64 i64 => $integer, I128 i128 => $integer,
            U8 u8 => $integer, U16 u16 => $integer, U32 u32 => $integer, U64 u64 => $integer,
            F16 soft::F16 => $float, F32 f32 => $float, F64 f64 => $float,
            F80 soft::F80 => $float, F128 soft::F128 => $float)
    };
    (@arms $number:expr, $T:ident, $($variant:ident $type:ty => $body:expr),*) => {
        match $number {$(
            Number::$variant => {
                #[allow(dead_code)]
                type $T = $type;
                $body
            }
        )*}
    };
}

#[inline]
pub(super) fn find(operation: Predefined, element: Element) -> Option<Kernel> {
    match element {
        Element::Number(number) => with_type!(
            number,
            T,
            real::<Wrapping<T>>(operation).or(bitwise::<T>(operation)).or(logical::<T>(operation)),
            real::<T>(operation)
        ),
        Element::Complex(number) => with_type!(number, T, None, complex::<T>(operation)),
        Element::Logical(number) => with_type!(number, T, logical::<T>(operation), None),
        Element::Byte => bitwise::<u8>(operation),
        Element::Opaque(_) => None,
        Element::Pair(value, Number::I32) => {
            with_type!(value, T, located::<T, i32>(operation), located::<T, i32>(operation))
        }
        Element::Pair(Number::F32, Number::F32) => located::<f32, f32>(operation),
        Element::Pair(Number::F64, Number::F64) => located::<f64, f64>(operation),
        Element::Pair(..) => None,
    }
}

fn real<T: Copy + PartialOrd + Add<Output = T> + Mul<Output = T>>(
    operation: Predefined,
) -> Option<Kernel> {
    match operation {
        Max => kernel!(T, |a, b| if a > b { a } else { b }),
        Min => kernel!(T, |a, b| if a < b { a } else { b }),
        Sum => kernel!(T, |a, b| a + b),
        Product => kernel!(T, |a, b| a * b),
        _ => None,
    }
}

fn complex<T: Copy + Add<Output = T> + Sub<Output = T> + Mul<Output = T>>(
    operation: Predefined,
) -> Option<Kernel> {
    match operation {
        Sum => kernel!([T; 2], |a, b| [a[0] + b[0], a[1] + b[1]]),
        Product => kernel!([T; 2], |a, b| [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]]),
        _ => None,
    }
}

fn bitwise<T: Copy + BitAnd<Output = T> + BitOr<Output = T> + BitXor<Output = T>>(
    operation: Predefined,
) -> Option<Kernel> {
    match operation {
        Predefined::BitAnd => kernel!(T, |a, b| a & b),
        Predefined::BitOr => kernel!(T, |a, b| a | b),
        Predefined::BitXor => kernel!(T, |a, b| a ^ b),
        _ => None,
    }
}

fn logical<T: Copy + PartialEq + From<bool>>(operation: Predefined) -> Option<Kernel> {
    fn holds<T: PartialEq + From<bool>>(value: T) -> bool {
        value != T::from(false)
    }
    match operation {
        LogicalAnd => kernel!(T, |a, b| T::from(holds(a) && holds(b))),
        LogicalOr => kernel!(T, |a, b| T::from(holds(a) || holds(b))),
        LogicalXor => kernel!(T, |a, b| T::from(holds(a) != holds(b))),
        _ => None,
    }
}

#[repr(C)]
struct Located<V, I> {
    value: V,
    index: I,
}

fn located<V: Copy + PartialOrd, I: Copy + PartialOrd>(operation: Predefined) -> Option<Kernel> {
    match operation {
        MinLocation => Some(locate::<V, I, false>),
        MaxLocation => Some(locate::<V, I, true>),
        _ => None,
    }
}

/// Goes field by field, because the padding after the last pair need not exist.
///
/// # Safety
///
/// Both sides must hold `count` pairs.
unsafe fn locate<V: Copy + PartialOrd, I: Copy + PartialOrd, const MAX: bool>(
    left: *const u8,
    right: *mut u8,
    count: usize,
) {
    let (left, right) = (left.cast::<Located<V, I>>(), right.cast::<Located<V, I>>());
    for pair in 0..count {
        // SAFETY: the caller vouches for the fields of `count` pairs.
        unsafe {
            let (left, right) = (left.add(pair), right.add(pair));
            let (value, index) = (
                (&raw const (*left).value).read_unaligned(),
                (&raw const (*left).index).read_unaligned(),
            );
            let (kept_value, kept_index) = (&raw mut (*right).value, &raw mut (*right).index);
            let kept = kept_value.read_unaligned();
            let better = if MAX { value > kept } else { value < kept };
            if better || (value == kept && index < kept_index.read_unaligned()) {
                kept_value.write_unaligned(value);
                kept_index.write_unaligned(index);
            }
        }
    }
}
