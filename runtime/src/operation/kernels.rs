//! The loops of the predefined operations, one for each kind of element that an operation takes.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use super::Predefined::{self, *};
use super::soft;
use crate::datatype::{Element, Number};

/// `into[i] = left[i] ∘ right[i]` for `count` elements, which need not be aligned. `into` may be `right`.
pub(super) type Kernel = unsafe fn(left: *const u8, right: *const u8, into: *mut u8, count: usize);

/// How many elements are loaded before any is stored. The compiler can then use vectors without
/// having to prove that the sides lie apart.
const LANES: usize = 16;

/// # Safety
/// Each side holds `count` elements.
#[inline(always)]
pub(super) unsafe fn elementwise<T: Copy>(
    (left, right, into): (*const T, *const T, *mut T),
    count: usize,
    combine: impl Fn(T, T) -> T,
) {
    // Wider elements have no vector instructions, and unrolling them would only take room.
    let batched = if size_of::<T>() <= 8 { count - count % LANES } else { 0 };
    // SAFETY: every index is below `count`.
    unsafe {
        for at in (0..batched).step_by(LANES) {
            let a = left.add(at).cast::<[T; LANES]>().read_unaligned();
            let mut b = right.add(at).cast::<[T; LANES]>().read_unaligned();
            for lane in 0..LANES {
                b[lane] = combine(a[lane], b[lane]);
            }
            into.add(at).cast::<[T; LANES]>().write_unaligned(b);
        }
        for at in batched..count {
            let (a, b) = (left.add(at).read_unaligned(), right.add(at).read_unaligned());
            into.add(at).write_unaligned(combine(a, b));
        }
    }
}

macro_rules! kernel {
    ($element:ty, |$left:ident, $right:ident| $result:expr) => {
        Some(|left: *const u8, right: *const u8, into: *mut u8, count: usize| {
            let sides = (left.cast(), right.cast(), into.cast());
            let combine = |$left: $element, $right: $element| $result;
            // SAFETY: whoever calls a `Kernel` vouches for `count` elements on each side.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                if const { matches!(size_of::<$element>(), 4 | 8) }
                    && count >= LANES
                    && super::x86_64::widely(sides, count, combine)
                {
                    return;
                }
                elementwise(sides, count, combine)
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
/// Both sides must hold `count` pairs. Pairs are never merged, so the result goes to the right side.
unsafe fn locate<V: Copy + PartialOrd, I: Copy + PartialOrd, const MAX: bool>(
    left: *const u8,
    _: *const u8,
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
