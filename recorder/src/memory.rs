//! The program's memory, as a system call's arguments describe it.

use std::ffi::{CStr, c_char};
use std::slice;

/// Bytes that the program has lent to the call in progress. A null pointer gives an empty span.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Span {
    address: usize,
    length: usize,
}

impl Span {
    pub const EMPTY: Span = Span { address: 0, length: 0 };

    /// # Safety
    /// Unless `address` is 0, the bytes must be readable while the span is used, and writable if it is
    /// written to.
    pub unsafe fn new(address: usize, length: usize) -> Span {
        Span { address, length }
    }

    pub fn address(self) -> usize {
        self.address
    }

    pub fn len(self) -> usize {
        if self.address == 0 { 0 } else { self.length }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    pub fn first(self, length: usize) -> Span {
        Span { length: self.length.min(length), ..self }
    }

    pub fn skip(self, length: usize) -> Span {
        if length >= self.len() {
            Span::EMPTY
        } else {
            Span { address: self.address + length, length: self.length - length }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        if self.is_empty() {
            return &[];
        }
        // SAFETY: see `new`.
        unsafe { slice::from_raw_parts(self.address as *const u8, self.length) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        if self.is_empty() {
            return &mut [];
        }
        // SAFETY: see `new`.
        unsafe { slice::from_raw_parts_mut(self.address as *mut u8, self.length) }
    }

    /// Stores as much of `bytes` as fits, and returns the rest.
    pub fn fill(mut self, bytes: &[u8]) -> &[u8] {
        let (now, rest) = bytes.split_at(self.len().min(bytes.len()));
        self.bytes_mut()[..now.len()].copy_from_slice(now);
        rest
    }

    /// The `index`th 64-bit field, or 0 past the end.
    pub fn long(self, index: usize) -> i64 {
        self.skip(index * 8).bytes().first_chunk().copied().map_or(0, i64::from_ne_bytes)
    }

    pub fn set_long(self, index: usize, value: i64) {
        self.skip(index * 8).fill(&value.to_ne_bytes());
    }

    /// The `index`th 32-bit field, or 0 past the end.
    pub fn int(self, index: usize) -> i32 {
        self.skip(index * 4).bytes().first_chunk().copied().map_or(0, i32::from_ne_bytes)
    }

    pub fn set_int(self, index: usize, value: i32) {
        self.skip(index * 4).fill(&value.to_ne_bytes());
    }
}

/// A list of C strings that a null pointer ends, as `execve` takes.
#[derive(Clone, Copy)]
pub struct Strings(*const *const c_char);

impl Strings {
    /// # Safety
    /// Unless `address` is 0, the list and its strings must be readable while they are used.
    pub unsafe fn new(address: usize) -> Strings {
        Strings(address as _)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..).map_while(|index| {
            // SAFETY: see `new`. No entry is read past the one that ends the list.
            unsafe {
                let string = if self.0.is_null() { std::ptr::null() } else { *self.0.add(index) };
                (!string.is_null()).then(|| CStr::from_ptr(string).to_bytes())
            }
        })
    }
}

/// What a read or write scatters into or gathers from.
#[derive(Clone, Copy)]
pub enum Buffers {
    One(Span),
    /// An array of `iovec`.
    Many(Span),
}

impl Buffers {
    pub fn len(self) -> usize {
        self.first(usize::MAX).map(Span::len).sum()
    }

    /// The spans that hold the first `length` bytes.
    pub fn first(self, mut length: usize) -> impl Iterator<Item = Span> {
        let count = match self {
            Buffers::One(_) => 1,
            Buffers::Many(array) => array.len() / size_of::<libc::iovec>(),
        };
        (0..count).map(move |index| {
            let whole = match self {
                Buffers::One(span) => span,
                Buffers::Many(array) => Span {
                    address: array.long(2 * index) as usize,
                    length: array.long(2 * index + 1) as usize,
                },
            };
            let part = whole.first(length);
            length -= part.len();
            part
        })
    }

    pub fn checksum(self, length: usize) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        self.first(length).for_each(|span| hasher.update(span.bytes()));
        hasher.finalize()
    }
}
