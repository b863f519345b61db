//! A payload that is one run of bytes, and how it is best copied into the log.

use undying_os::x86_64::{copy, copy_past_cache};
use undying_protocol::Payload;
use undying_protocol::endpoint::{BulkCopy, Medium};
use undying_protocol::label::Label;
use undying_protocol::message::FLIT_BYTES;

use super::Endpoint;

pub(crate) struct Contiguous<'b> {
    bytes: &'b [u8],
    label: Label,
    bulk_copy: Option<BulkCopy>,
}

#[inline(always)]
pub(super) fn through_cache(into: &mut [u8], from: &[u8]) {
    // SAFETY: both slices have that many bytes, and one is borrowed mutably.
    unsafe { copy(from[..into.len()].as_ptr(), into.as_mut_ptr(), into.len()) }
}

pub(super) fn past_cache(into: &mut [u8], from: &[u8]) {
    // SAFETY: as above.
    unsafe { copy_past_cache(from[..into.len()].as_ptr(), into.as_mut_ptr(), into.len()) }
}

impl<'b> Contiguous<'b> {
    #[inline(always)]
    pub fn new(bytes: &'b [u8], label: Label, endpoint: &Endpoint) -> Contiguous<'b> {
        let bulk_copy = (bytes.len() > FLIT_BYTES).then(|| endpoint.medium.bulk_copy());
        Contiguous { bytes, label, bulk_copy }
    }
}

impl Payload for Contiguous<'_> {
    #[inline(always)]
    fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline(always)]
    fn read(&self, offset: usize, into: &mut [u8]) {
        let from = &self.bytes[offset..offset + into.len()];
        match self.bulk_copy {
            Some(bulk_copy) => bulk_copy(into, from),
            None => through_cache(into, from),
        }
    }

    #[inline(always)]
    fn label(&self) -> Label {
        self.label
    }
}
