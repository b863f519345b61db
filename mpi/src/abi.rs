//! The constants, layouts and exported variables of the MPICH ABI.

use std::ptr;

use undying_runtime::Status;

pub use constants::*;

#[allow(dead_code, clippy::unnecessary_cast)]
mod constants {
    include!(concat!(env!("OUT_DIR"), "/constants.rs"));
}

pub const IN_PLACE: isize = -1;
pub const BUFFER_AUTOMATIC: isize = -2;
pub const STATUS_IGNORE: usize = 1;
/// Leaves room for programs that compute with `MPI_TAG_UB` in an `int`.
pub const MAX_TAG: i32 = (1 << 30) - 1;

/// `MPI_Status`, and its Fortran forms.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RawStatus {
    bytes_low: u32,
    /// The rest of the byte count, above one bit that says "cancelled".
    bytes_high: u32,
    pub source: i32,
    pub tag: i32,
    pub error: i32,
}

impl RawStatus {
    #[inline]
    pub const fn new(status: Status, error: i32) -> RawStatus {
        let bytes_high = (status.bytes >> 32 << 1) as u32 | status.cancelled as u32;
        RawStatus {
            bytes_low: status.bytes as u32,
            bytes_high,
            source: status.source,
            tag: status.tag,
            error,
        }
    }

    pub fn status(self) -> Status {
        let bytes = (self.bytes_high as usize) >> 1 << 32 | self.bytes_low as usize;
        Status { source: self.source, tag: self.tag, bytes, cancelled: self.bytes_high & 1 == 1 }
    }
}

/// Only their addresses matter.
static mut WEIGHT_MARKERS: [i32; 2] = [0; 2];

pub fn is_unweighted(weights: *mut i32) -> bool {
    weights == (&raw mut WEIGHT_MARKERS).cast()
}

#[unsafe(no_mangle)]
static mut MPI_UNWEIGHTED: *mut i32 = (&raw mut WEIGHT_MARKERS).cast();
#[unsafe(no_mangle)]
static mut MPI_WEIGHTS_EMPTY: *mut i32 = (&raw mut WEIGHT_MARKERS).cast::<i32>().wrapping_add(1);

// The Fortran binding library points these at its common blocks when it starts.
#[unsafe(no_mangle)]
static mut MPI_F_STATUS_IGNORE: *mut i32 = ptr::null_mut();
#[unsafe(no_mangle)]
static mut MPI_F_STATUSES_IGNORE: *mut i32 = ptr::null_mut();

#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: RawStatus = RawStatus::new(Status::EMPTY, 0);
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: RawStatus = RawStatus::new(Status::EMPTY, 0);
#[unsafe(no_mangle)]
static mut MPI_F08_STATUS_IGNORE: *mut RawStatus = &raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ;
#[unsafe(no_mangle)]
static mut MPI_F08_STATUSES_IGNORE: *mut RawStatus = &raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ;

#[unsafe(no_mangle)]
static mut MPIR_fortran_true: i32 = 1;
#[unsafe(no_mangle)]
static mut MPIR_fortran_false: i32 = 0;

#[unsafe(no_mangle)]
static mut MPI_T_PVAR_ALL_HANDLES: usize = usize::MAX;
