//! Where a message's bytes come from and go to. Either side may be scattered in memory.

use crate::label::Label;

/// The bytes of an outgoing message, in packed order.
pub trait Payload {
    fn size(&self) -> usize;

    /// Fills `into` with the packed bytes that start at `offset`.
    fn read(&self, offset: usize, into: &mut [u8]);

    fn label(&self) -> Label {
        Label::default()
    }
}

/// The destination of an incoming message.
pub trait Buffer {
    fn capacity(&self) -> usize;

    /// Stores packed bytes that start at `offset`. A range may be written twice; the later write wins.
    fn write(&mut self, offset: usize, bytes: &[u8]);
}

impl Payload for [u8] {
    #[inline]
    fn size(&self) -> usize {
        self.len()
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) {
        into.copy_from_slice(&self[offset..offset + into.len()]);
    }
}

impl Buffer for Vec<u8> {
    fn capacity(&self) -> usize {
        self.len()
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        self[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}
