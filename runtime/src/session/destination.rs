//! Where a receive puts its message.

use undying_os::x86_64::{copy, copy_past_cache};
use undying_protocol::Buffer;

/// More of a message than this would only push its own start out of the cache.
const CACHED_BYTES: usize = 8 << 20;

pub enum Destination {
    Contiguous(Region),
    Scattered(Box<dyn Buffer>),
    Owned(Vec<u8>),
    Lent(Lent),
}

/// A buffer that its owner keeps in place for a receive.
pub struct Lent(*mut dyn Buffer);

/// Memory that the program has lent to a receive.
pub struct Region {
    start: *mut u8,
    size: usize,
}

impl Destination {
    /// # Safety
    /// The memory stays valid, and nothing else touches it, until the receive is done.
    #[inline]
    pub unsafe fn contiguous(start: *mut u8, size: usize) -> Destination {
        Destination::Contiguous(Region { start, size })
    }

    /// # Safety
    /// As for [`Destination::contiguous`].
    #[inline]
    pub unsafe fn lent(buffer: *mut dyn Buffer) -> Destination {
        Destination::Lent(Lent(buffer))
    }
}

impl Default for Destination {
    fn default() -> Destination {
        Destination::Owned(Vec::new())
    }
}

impl Buffer for Destination {
    #[inline(always)]
    fn capacity(&self) -> usize {
        match self {
            Destination::Contiguous(region) => region.size,
            Destination::Scattered(buffer) => buffer.capacity(),
            Destination::Owned(bytes) => bytes.len(),
            // SAFETY: its lender vouched for it.
            Destination::Lent(buffer) => unsafe { &*buffer.0 }.capacity(),
        }
    }

    #[inline(always)]
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        match self {
            Destination::Contiguous(region) => {
                assert!(offset + bytes.len() <= region.size);
                // SAFETY: the range is within the region, which its lender vouched for.
                unsafe {
                    match offset < CACHED_BYTES {
                        true => copy(bytes.as_ptr(), region.start.add(offset), bytes.len()),
                        false => {
                            copy_past_cache(bytes.as_ptr(), region.start.add(offset), bytes.len())
                        }
                    }
                }
            }
            Destination::Scattered(buffer) => buffer.write(offset, bytes),
            Destination::Owned(owned) => owned.write(offset, bytes),
            // SAFETY: its lender vouched for it.
            Destination::Lent(buffer) => unsafe { &mut *buffer.0 }.write(offset, bytes),
        }
    }
}
