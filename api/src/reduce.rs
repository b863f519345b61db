//! The operations that reductions combine values with, element by element.
//!
//! The order in which ranks are combined never depends on timing, so a floating-point result is the
//! same in a run with kills as in one without.

use std::marker::PhantomData;
use std::rc::Rc;

use bytemuck::Pod;
use undying_runtime::operation::{Builtin, UserOperation};
use undying_runtime::session::Guard;
use undying_runtime::{Data, Operation, Predefined};

use crate::memory::datatype;
use crate::world::call_back;

mod sealed {
    pub struct Bound(pub(crate) undying_runtime::Operation);

    pub trait Bind<T> {
        fn bind(self) -> Bound;
    }
}
use sealed::{Bind, Bound};

/// An operation on values of type `T`: one of this module's.
pub trait Reduction<T>: Bind<T> {}

impl<T, R: Bind<T>> Reduction<T> for R {}

pub(crate) fn bind<T>(reduction: impl Reduction<T>) -> Operation {
    reduction.bind().0
}

#[inline]
fn builtin<T: Pod>(operation: Predefined) -> Bound {
    let builtin = Builtin::new(operation, &datatype::<T>());
    Bound(Operation::Builtin(builtin.expect("it is bound only to types that it is defined on")))
}

macro_rules! predefined {
    ($($(#[$doc:meta])* $name:ident $(and $float:ty)*;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        predefined!($name: i8, i16, i32, i64, isize, u8, u16, u32, u64, usize $(, $float)*);
    )*};
    ($name:ident: $($type:ty),*) => {$(
        impl Bind<$type> for $name {
            fn bind(self) -> Bound {
                builtin::<$type>(Predefined::$name)
            }
        }
    )*};
}

predefined! {
    /// The sum of numbers. Integers wrap around.
    Sum and f32 and f64;
    /// The product of numbers. Integers wrap around.
    Product and f32 and f64;
    /// The least of numbers.
    Min and f32 and f64;
    /// The greatest of numbers.
    Max and f32 and f64;
    /// The bits that are set in all integers.
    BitAnd;
    /// The bits that are set in any integer.
    BitOr;
    /// The bits that are set in an odd number of integers.
    BitXor;
}

/// The program's own operation, on any [`Pod`] type. It must be associative. If it panics, the job ends.
///
/// ```
/// # use undying::reduce::Custom;
/// # let world = undying::World::join()?;
/// // The greatest value, with the rank that has it.
/// let mut best = [[2.5, world.rank() as f64]];
/// let greater = |a: [f64; 2], b: [f64; 2]| if b[0] > a[0] { b } else { a };
/// world.all_reduce(&mut best, Custom::ordered(greater))?;
/// assert_eq!(best, [[2.5, 0.0]]);
/// # world.leave()?;
/// # undying::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Custom<T, F> {
    combine: F,
    is_commutative: bool,
    values: PhantomData<fn(T, T) -> T>,
}

impl<T: Pod, F: Fn(T, T) -> T + 'static> Custom<T, F> {
    /// The first argument of `combine` always comes from lower ranks than the second.
    pub fn ordered(combine: F) -> Self {
        Custom { combine, is_commutative: false, values: PhantomData }
    }

    /// The order of the arguments does not matter, which allows more strategies.
    pub fn commutative(combine: F) -> Self {
        Custom { is_commutative: true, ..Custom::ordered(combine) }
    }
}

impl<T: Pod, F: Fn(T, T) -> T + 'static> Bind<T> for Custom<T, F> {
    fn bind(self) -> Bound {
        Bound(Operation::User(Rc::new(Callback(self))))
    }
}

struct Callback<T, F>(Custom<T, F>);

impl<T: Pod, F: Fn(T, T) -> T> UserOperation for Callback<T, F> {
    fn is_commutative(&self) -> bool {
        self.0.is_commutative
    }

    fn combine(&self, guard: &mut Guard, left: &Data, right: &Data) {
        assert_eq!(left.count(), right.count());
        let (count, left, right) =
            (left.count(), left.origin().cast::<T>(), right.origin().cast::<T>());
        let combine_all = || {
            for index in 0..count {
                // SAFETY: both sides hold `count` of `T`, which is the collective's datatype. Scratch
                // memory may be less aligned than `T`.
                unsafe {
                    let (left, right) = (left.add(index), right.add(index));
                    right.write_unaligned((self.0.combine)(
                        left.read_unaligned(),
                        right.read_unaligned(),
                    ));
                }
            }
        };
        guard.unlocked(|| call_back("a reduction's operation", combine_all));
    }
}
