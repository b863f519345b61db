//! Combining a message as it is read, so that it is never copied out of its sender's log.

use undying_collectives::Side;
use undying_protocol::Buffer;

use super::Builtin;

/// A destination that stores `ours ∘ theirs`, or the reverse. It leaves `ours` as it is, so a range
/// can be written twice.
#[derive(Clone, Copy)]
pub(crate) struct Merge {
    builtin: Builtin,
    side: Side,
    ours: *const u8,
    into: *mut u8,
    pub bytes: usize,
}

impl Merge {
    /// # Safety
    /// `ours` and `into` each hold `bytes` of the operation's elements, for as long as this is used.
    #[inline]
    pub unsafe fn new(
        builtin: Builtin,
        side: Side,
        ours: *const u8,
        into: *mut u8,
        bytes: usize,
    ) -> Merge {
        Merge { builtin, side, ours, into, bytes }
    }
}

impl Buffer for Merge {
    fn capacity(&self) -> usize {
        self.bytes
    }

    /// Flits start at multiples of every element's size.
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.bytes);
        let width = self.builtin.width.expect("only an operation that streams is merged");
        let (ours, theirs) = (self.ours.wrapping_add(offset), bytes.as_ptr());
        let (left, right) = if self.side == Side::Left { (theirs, ours) } else { (ours, theirs) };
        let count = bytes.len() >> width.trailing_zeros();
        // SAFETY: all three sides have `count` elements from there on.
        unsafe { (self.builtin.kernel)(left, right, self.into.add(offset), count) };
    }
}
