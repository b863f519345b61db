//! A parcel is one of the program's messages, and a bundle is parcels in a row.
//!
//! ```text
//! | peer: u32 | size: u32 | body, padded to 8 bytes |
//! ```
//!
//! The peer is the receiver on the way to a relay, and the sender on the last hop.

use serde::{Deserialize, Serialize};

pub const MAX_PARCEL_BYTES: usize = u32::MAX as usize;
const WORD: usize = 8;

#[inline]
pub fn footprint(size: usize) -> usize {
    WORD + size.next_multiple_of(WORD)
}

#[inline]
pub fn append(bundle: &mut Vec<u8>, peer: usize, body: &[u8]) {
    let end = bundle.len() + footprint(body.len());
    bundle.extend_from_slice(&((body.len() as u64) << 32 | peer as u64).to_le_bytes());
    bundle.extend_from_slice(body);
    bundle.resize(end, 0);
}

/// The peer and the body of the parcel at `offset`, which moves on to the next.
#[inline]
pub fn read<'b>(bundle: &'b [u8], offset: &mut usize) -> Option<(usize, &'b [u8])> {
    let (word, rest) = bundle[*offset..].split_first_chunk()?;
    let word = u64::from_le_bytes(*word);
    let body = &rest[..(word >> 32) as usize];
    *offset += footprint(body.len());
    Some((word as u32 as usize, body))
}

/// Parcels that have been delivered. A body stays where it is until this value is dropped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Parcels {
    /// None is empty.
    bundles: Vec<Vec<u8>>,
    /// Where the next parcel is.
    bundle: usize,
    offset: usize,
}

impl Parcels {
    pub(super) fn new(bundles: impl IntoIterator<Item = Vec<u8>>) -> Parcels {
        Parcels { bundles: bundles.into_iter().collect(), bundle: 0, offset: 0 }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bundle == self.bundles.len()
    }

    /// The next parcel's sender and body.
    #[inline]
    pub fn read(&mut self) -> Option<(usize, &[u8])> {
        let bundle = self.bundles.get(self.bundle)?;
        let parcel = read(bundle, &mut self.offset);
        if self.offset == bundle.len() {
            (self.bundle, self.offset) = (self.bundle + 1, 0);
        }
        parcel
    }
}
