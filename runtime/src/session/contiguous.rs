//! A payload that is one run of bytes, and how it is best copied into the log.

use undying_os::x86_64::{copy, copy_past_cache};
use undying_protocol::Payload;
use undying_protocol::label::Label;
use undying_protocol::message::FLIT_BYTES;

use super::Endpoint;

pub(crate) struct Contiguous<'b> {
    bytes: &'b [u8],
    label: Label,
    passes_cache: bool,
}

impl<'b> Contiguous<'b> {
    #[inline(always)]
    pub fn new(bytes: &'b [u8], label: Label, endpoint: &Endpoint) -> Contiguous<'b> {
        // A socket takes its bytes at once, and is quicker if they are still in the cache.
        let passes_cache = bytes.len() > FLIT_BYTES && !endpoint.medium.uses_sockets();
        Contiguous { bytes, label, passes_cache }
    }
}

impl Payload for Contiguous<'_> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline(always)]
    fn read(&self, offset: usize, into: &mut [u8]) {
        let from = self.bytes[offset..offset + into.len()].as_ptr();
        // SAFETY: the slices are as long as each other, and one is borrowed mutably.
        unsafe {
            match self.passes_cache {
                true => copy_past_cache(from, into.as_mut_ptr(), into.len()),
                false => copy(from, into.as_mut_ptr(), into.len()),
            }
        }
    }

    #[inline(always)]
    fn label(&self) -> Label {
        self.label
    }
}
