//! The floating-point formats that Rust has no type for, computed in software.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};

use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Half, Quad, X87DoubleExtended};

pub(super) type F16 = Soft<Half, u16>;
pub(super) type F80 = Soft<X87DoubleExtended, u128>;
pub(super) type F128 = Soft<Quad, u128>;

/// A value of format `F`, as it lies in memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Soft<F, Storage>(Storage, PhantomData<F>);

pub(super) trait Bits: Copy + Into<u128> + TryFrom<u128> {}
impl Bits for u16 {}
impl Bits for u128 {}

impl<F: Float, Storage: Bits> Soft<F, Storage> {
    /// Padding holds anything, so it is masked off.
    fn value(self) -> F {
        F::from_bits(self.0.into() & (u128::MAX >> (128 - F::BITS)))
    }

    fn store(value: F) -> Self {
        let bits =
            Storage::try_from(value.to_bits()).ok().expect("the storage is as wide as the format");
        Soft(bits, PhantomData)
    }
}

macro_rules! arithmetic {
    ($($operator:ident $method:ident),*) => {$(
        impl<F: Float, Storage: Bits> $operator for Soft<F, Storage> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::store(self.value().$method(other.value()).value)
            }
        }
    )*};
}
arithmetic!(Add add, Sub sub, Mul mul);

impl<F: Float, Storage: Bits> PartialEq for Soft<F, Storage> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl<F: Float, Storage: Bits> PartialOrd for Soft<F, Storage> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value().partial_cmp(&other.value())
    }
}
