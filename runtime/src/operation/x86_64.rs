//! The kernels' loop again, for processors with wider vectors than every x86-64 has. Elements are
//! combined one to a lane, so the width never changes a result.

use super::kernels::elementwise;

/// False if this processor has nothing wider, and nothing was done.
///
/// # Safety
/// As for [`elementwise`].
#[inline(always)]
pub(super) unsafe fn widely<T: Copy>(
    sides: (*const T, *const T, *mut T),
    count: usize,
    combine: impl Fn(T, T) -> T,
) -> bool {
    #[target_feature(enable = "avx2")]
    unsafe fn with_avx2<T: Copy>(
        sides: (*const T, *const T, *mut T),
        count: usize,
        combine: impl Fn(T, T) -> T,
    ) {
        // SAFETY: the caller vouches for the memory.
        unsafe { elementwise(sides, count, combine) }
    }
    let is_possible = is_x86_feature_detected!("avx2");
    if is_possible {
        // SAFETY: the processor has the feature, and the caller vouches for the memory.
        unsafe { with_avx2(sides, count, combine) };
    }
    is_possible
}
