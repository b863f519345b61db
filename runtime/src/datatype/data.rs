//! The program's memory, described by a datatype.

use std::ptr;
use std::rc::Rc;

use undying_protocol::{Buffer, Payload};

use super::Datatype;
use super::walk::Runs;
use crate::{Result, ensure};

/// How much is staged at a time between two scattered layouts.
const STAGE: usize = 4096;

/// `count` of `datatype`, in a row from `origin`.
#[derive(Clone, Debug)]
pub struct Data {
    origin: *mut u8,
    count: usize,
    datatype: Rc<Datatype>,
}

impl Data {
    /// # Safety
    ///
    /// For as long as this value or one derived from it is read, every byte that it describes must
    /// be readable, and likewise for writing. The packed size must not overflow.
    #[inline]
    pub unsafe fn new(origin: *mut u8, count: usize, datatype: Rc<Datatype>) -> Data {
        Data { origin, count, datatype }
    }

    #[inline]
    pub fn origin(&self) -> *mut u8 {
        self.origin
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn datatype(&self) -> &Rc<Datatype> {
        &self.datatype
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.count * self.datatype.size
    }

    /// The `count` items from `start`.
    #[inline]
    pub fn part(&self, start: usize, count: usize) -> Data {
        assert!(start + count <= self.count);
        let origin = self.origin.wrapping_offset(start as isize * self.datatype.extent());
        Data { origin, count, datatype: self.datatype.clone() }
    }

    /// Where the bytes start, if they are one run.
    #[inline]
    pub fn run(&self) -> Option<*mut u8> {
        self.datatype
            .is_run(self.count)
            .then(|| self.origin.wrapping_offset(self.datatype.true_lower))
    }

    /// Copies as a message from `source` to `self` would.
    pub fn copy_from(&mut self, source: &Data) -> Result {
        let bytes = source.bytes();
        let room = self.bytes();
        ensure!(bytes <= room, Truncate, "{bytes} bytes do not fit in a buffer of {room}");
        if bytes == 0
            || (self.origin == source.origin && Rc::ptr_eq(&self.datatype, &source.datatype))
        {
            return Ok(());
        }
        match (source.run(), self.run()) {
            // SAFETY: both runs are at least `bytes` long, and valid by the contract of `new`.
            (Some(from), Some(into)) => unsafe { ptr::copy(from, into, bytes) },
            // SAFETY: as above, for the source.
            (Some(from), None) => self.write(0, unsafe { std::slice::from_raw_parts(from, bytes) }),
            (None, Some(into)) => {
                // SAFETY: as above, for the destination.
                source.read(0, unsafe { std::slice::from_raw_parts_mut(into, bytes) });
            }
            (None, None) => self.copy_staged(source),
        }
        Ok(())
    }

    #[inline(never)]
    fn copy_staged(&mut self, source: &Data) {
        let mut stage = [0; STAGE];
        for offset in (0..source.bytes()).step_by(STAGE) {
            let stage = &mut stage[..STAGE.min(source.bytes() - offset)];
            source.read(offset, stage);
            self.write(offset, stage);
        }
    }
}

impl Payload for Data {
    #[inline]
    fn size(&self) -> usize {
        self.bytes()
    }

    #[inline]
    fn read(&self, offset: usize, into: &mut [u8]) {
        assert!(offset + into.len() <= self.bytes());
        let mut next = into.as_mut_ptr();
        // SAFETY: the runs lie in the described memory, and add up to the length of `into`.
        self.datatype.runs(0, offset, into.len(), &mut |runs| unsafe {
            copy_runs::<true>(self.origin, runs, next);
            next = next.add(runs.count * runs.len);
        });
    }
}

impl Buffer for Data {
    fn capacity(&self) -> usize {
        self.bytes()
    }

    fn write(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset + bytes.len() <= self.bytes());
        let mut next = bytes.as_ptr();
        // SAFETY: the runs lie in the described memory, and add up to the length of `bytes`.
        self.datatype.runs(0, offset, bytes.len(), &mut |runs| unsafe {
            copy_runs::<false>(self.origin, runs, next.cast_mut());
            next = next.add(runs.count * runs.len);
        });
    }
}

/// Copies the runs from `origin` to `packed`, or back. Runs of a few numbers are common, and each such
/// length gets a loop of its own, in which the copy is a move and not a call.
///
/// # Safety
///
/// Both sides hold the runs, and do not overlap.
#[inline(always)]
unsafe fn copy_runs<const PACKS: bool>(origin: *mut u8, runs: Runs, packed: *mut u8) {
    macro_rules! each_of {
        ($len:expr) => {
            for (index, at) in runs.starts().enumerate() {
                let (run, packed) = (origin.wrapping_offset(at), packed.wrapping_add(index * $len));
                let (from, into) = if PACKS { (run, packed) } else { (packed, run) };
                // SAFETY: the caller allows it.
                unsafe { ptr::copy_nonoverlapping(from, into, $len) };
            }
        };
    }
    match runs.len {
        4 => each_of!(4),
        8 => each_of!(8),
        16 => each_of!(16),
        24 => each_of!(24),
        len => each_of!(len),
    }
}
