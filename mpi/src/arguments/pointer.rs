//! Pointers into the program's memory. No reference is ever formed to what they point at while the
//! program could run, since arguments may alias each other.

use std::ffi::CStr;

use undying_runtime::{Error, Result, Status, ensure, error};

use super::Handle;
use crate::abi::{IN_PLACE, MPI_UNDEFINED, RawStatus, STATUS_IGNORE};

#[cold]
pub(super) fn null(name: &str) -> Error {
    error!(Arg, "{name} is a null pointer")
}

macro_rules! wrapper {
    ($(#[$doc:meta])* $name:ident$(<$parameter:ident>)?, $target:ty) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name$(<$parameter>)? {
            pub raw: *mut $target,
            pub name: &'static str,
        }

        impl$(<$parameter>)? $name$(<$parameter>)? {
            /// # Safety
            ///
            /// See the contract in [`crate::arguments`].
            #[inline]
            pub unsafe fn new(raw: *mut $target, name: &'static str) -> Self {
                $name { raw, name }
            }
        }
    };
}

wrapper! {
    /// A `void *`.
    Address, u8
}
wrapper! {
    /// A `char *`.
    Text, u8
}
wrapper! {
    /// An array whose length other arguments decide.
    Array<T>, T
}

/// A pointer to one value. It is not null.
#[derive(Clone, Copy)]
pub struct Pointer<T> {
    raw: *mut T,
    name: &'static str,
}

impl<T: Copy> Pointer<T> {
    /// # Safety
    ///
    /// See the contract in [`crate::arguments`].
    #[inline]
    pub unsafe fn new(raw: *mut T, name: &'static str) -> Result<Self> {
        if raw.is_null() { Err(null(name)) } else { Ok(Pointer { raw, name }) }
    }

    #[inline]
    pub fn get(self) -> T {
        // SAFETY: the entry point vouched for one value.
        unsafe { self.raw.read_unaligned() }
    }

    #[inline]
    pub fn set(self, value: T) {
        // SAFETY: the entry point vouched for one value.
        unsafe { self.raw.write_unaligned(value) }
    }

    /// Stores the call's last result, and succeeds.
    #[inline]
    pub fn give(self, value: T) -> Result {
        self.set(value);
        Ok(())
    }

    /// For arguments that the standard says have the layout of a `U`.
    pub fn cast<U>(self) -> Pointer<U> {
        Pointer { raw: self.raw.cast(), name: self.name }
    }
}

impl Pointer<i32> {
    #[inline]
    pub fn handle(self) -> Handle {
        Handle::new(self.get(), self.name)
    }
}

impl Pointer<RawStatus> {
    /// Leaves the error field alone, as the standard demands.
    #[inline]
    pub fn report(self, status: Status) {
        if self.raw.addr() != STATUS_IGNORE {
            self.set(RawStatus::new(status, self.get().error));
        }
    }

    pub fn report_with(self, status: Status, error: i32) {
        if self.raw.addr() != STATUS_IGNORE {
            self.set(RawStatus::new(status, error));
        }
    }

    pub fn report_error(self, error: i32) {
        if let Ok(status) = self.read() {
            self.set(RawStatus::new(status.status(), error));
        }
    }

    pub fn read(self) -> Result<RawStatus> {
        ensure!(self.raw.addr() != STATUS_IGNORE, Arg, "{} is MPI_STATUS_IGNORE", self.name);
        Ok(self.get())
    }
}

/// A pointer to an `int` or to a 64-bit integer.
#[derive(Clone, Copy)]
pub enum Integer {
    Narrow(Pointer<i32>),
    Wide(Pointer<i64>),
}

impl From<Pointer<i32>> for Integer {
    fn from(pointer: Pointer<i32>) -> Integer {
        Integer::Narrow(pointer)
    }
}

impl From<Pointer<i64>> for Integer {
    fn from(pointer: Pointer<i64>) -> Integer {
        Integer::Wide(pointer)
    }
}

impl Integer {
    pub fn get(self) -> i64 {
        match self {
            Integer::Narrow(pointer) => pointer.get().into(),
            Integer::Wide(pointer) => pointer.get(),
        }
    }

    pub fn give(self, value: i64) -> Result {
        match self {
            Integer::Wide(pointer) => pointer.give(value),
            Integer::Narrow(pointer) => {
                let narrow = value.try_into();
                pointer.give(narrow.map_err(|_| {
                    error!(
                        ValueTooLarge,
                        "{} would be {value}, which does not fit an int", pointer.name
                    )
                })?)
            }
        }
    }

    /// Gives `MPI_UNDEFINED` for a value that is missing or does not fit.
    pub fn give_if_defined(self, value: Option<usize>) -> Result {
        let undefined = MPI_UNDEFINED.into();
        self.give(value.map_or(undefined, |value| value as i64)).or_else(|_| self.give(undefined))
    }
}

#[derive(Clone, Copy)]
pub struct Slice<T> {
    array: Array<T>,
    len: usize,
}

impl<T: Copy> Array<T> {
    #[inline]
    pub fn first(self, len: usize) -> Result<Slice<T>> {
        if self.raw.is_null() && len > 0 {
            Err(null(self.name))
        } else {
            Ok(Slice { array: self, len })
        }
    }

    pub fn read(self, len: usize) -> Result<Vec<T>> {
        Ok(self.first(len)?.iter().collect())
    }

    /// Stores as many of `values` as there is `room` for.
    pub fn fill(self, room: usize, values: impl ExactSizeIterator<Item = T>) -> Result {
        let slice = self.first(room.min(values.len()))?;
        values.take(room).enumerate().for_each(|(index, value)| slice.at(index).set(value));
        Ok(())
    }
}

impl<T: Copy> Slice<T> {
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn at(self, index: usize) -> Pointer<T> {
        assert!(index < self.len);
        Pointer { raw: self.array.raw.wrapping_add(index), name: self.array.name }
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = T> + Clone {
        (0..self.len).map(move |index| self.at(index).get())
    }
}

impl Slice<RawStatus> {
    /// Like [`Slice::at`], but `MPI_STATUSES_IGNORE` gives `MPI_STATUS_IGNORE`.
    #[inline]
    pub fn status(self, index: usize) -> Pointer<RawStatus> {
        self.at(if self.array.raw.addr() == STATUS_IGNORE { 0 } else { index })
    }
}

/// An array of `int` or of 64-bit integers.
#[derive(Clone, Copy)]
pub enum Integers {
    Narrow(Array<i32>),
    Wide(Array<i64>),
}

impl From<Array<i32>> for Integers {
    fn from(array: Array<i32>) -> Integers {
        Integers::Narrow(array)
    }
}

impl From<Array<i64>> for Integers {
    fn from(array: Array<i64>) -> Integers {
        Integers::Wide(array)
    }
}

impl Integers {
    pub fn name(self) -> &'static str {
        match self {
            Integers::Narrow(array) => array.name,
            Integers::Wide(array) => array.name,
        }
    }

    pub fn get(self, index: usize) -> Result<i64> {
        Ok(match self {
            Integers::Narrow(array) => array.first(index + 1)?.at(index).get().into(),
            Integers::Wide(array) => array.first(index + 1)?.at(index).get(),
        })
    }

    pub fn read(self, len: usize) -> Result<Vec<i64>> {
        (0..len).map(|index| self.get(index)).collect()
    }

    pub fn count(self, index: usize) -> Result<usize> {
        let value = self.get(index)?;
        usize::try_from(value)
            .map_err(|_| error!(Count, "{}[{index}] is {value}, which is negative", self.name()))
    }
}

impl Address {
    #[inline]
    pub fn is_in_place(self) -> bool {
        self.raw.addr() as isize == IN_PLACE
    }

    pub fn bytes(self) -> Array<u8> {
        Array { raw: self.raw, name: self.name }
    }

    /// For a `void *` that the standard says points to a `T`.
    pub fn pointer<T: Copy>(self) -> Result<Pointer<T>> {
        // SAFETY: the entry point vouched for what the standard says.
        unsafe { Pointer::new(self.raw.cast(), self.name) }
    }
}

impl Text {
    pub fn read(self) -> Result<Vec<u8>> {
        if self.raw.is_null() {
            return Err(null(self.name));
        }
        // SAFETY: the entry point vouched for a terminated string.
        Ok(unsafe { CStr::from_ptr(self.raw.cast()) }.to_bytes().to_vec())
    }

    /// Stores as much of `text` as fits in `room` bytes with a terminator, and returns its length.
    pub fn write(self, text: &[u8], room: i32) -> Result<i32> {
        let len = text.len().min(room as usize - 1);
        let terminated = [&text[..len], &[0]].concat();
        Array { raw: self.raw, name: self.name }.fill(len + 1, terminated.into_iter())?;
        Ok(len as i32)
    }
}
