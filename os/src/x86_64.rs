//! Moving bytes to and from the log at the pace of this processor's caches.

use std::arch::asm;
use std::arch::x86_64::{
    __cpuid, __m256i, _MM_HINT_T0, _mm_prefetch, _mm_sfence, _mm256_stream_si256,
};
use std::sync::LazyLock;

pub const LINE_BYTES: usize = 64;
/// From about here on, libc copies with `rep movsb`.
const STRING_MOVE_BYTES: usize = 2048;

/// On AMD's processors that is a sixth slower than a loop, on lines that are not in the core's cache.
static LOOP_IS_FASTER: LazyLock<bool> =
    LazyLock::new(|| __cpuid(0).ebx.to_le_bytes() == *b"Auth" && is_x86_feature_detected!("avx2"));

/// Fetches a line of memory. Any address will do.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: it is a hint, which never faults and changes nothing that a program can see.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
}

/// The same, ready to be written.
#[inline(always)]
pub fn prefetch_for_writing(address: *const u8) {
    // SAFETY: as above.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) };
}

/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, into: *mut u8, bytes: usize) {
    // SAFETY: each arm copies `bytes`, which the caller allows.
    unsafe {
        match bytes {
            8..=16 => copy_ends::<u64>(from, into, bytes),
            STRING_MOVE_BYTES.. if *LOOP_IS_FASTER => copy_by_lines::<false>(from, into, bytes),
            _ => into.copy_from_nonoverlapping(from, bytes),
        }
    }
}

/// For bytes that this core will not read soon. Where it is faster, they go straight to memory: no line
/// is fetched only to be overwritten, and none of the program's is pushed out.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn copy_past_cache(from: *const u8, into: *mut u8, bytes: usize) {
    // SAFETY: each arm copies `bytes`, which the caller allows.
    unsafe {
        match bytes {
            STRING_MOVE_BYTES.. if *LOOP_IS_FASTER => copy_by_lines::<true>(from, into, bytes),
            _ => into.copy_from_nonoverlapping(from, bytes),
        }
    }
}

/// # Safety
/// As for [`copy`], and `bytes` holds a `T`.
#[inline(always)]
unsafe fn copy_ends<T>(from: *const u8, into: *mut u8, bytes: usize) {
    for at in [0, bytes - size_of::<T>()] {
        // SAFETY: the `T` lies within `bytes`.
        unsafe {
            into.add(at).cast::<T>().write_unaligned(from.add(at).cast::<T>().read_unaligned())
        };
    }
}

/// # Safety
/// As for [`copy`], with at least two lines, on a processor that has AVX2.
#[target_feature(enable = "avx2")]
unsafe fn copy_by_lines<const PAST_CACHE: bool>(from: *const u8, into: *mut u8, bytes: usize) {
    let start = into.align_offset(LINE_BYTES);
    let end = bytes - (bytes - start) % LINE_BYTES;
    // SAFETY: the three parts make up `bytes`, and the stores of the middle one are aligned.
    unsafe {
        for at in (start..end).step_by(LINE_BYTES) {
            for at in [at, at + size_of::<__m256i>()] {
                let half = from.add(at).cast::<__m256i>().read_unaligned();
                match PAST_CACHE {
                    true => _mm256_stream_si256(into.add(at).cast(), half),
                    // Volatile, or the compiler would make the loop a call to libc again.
                    false => into.add(at).cast::<__m256i>().write_volatile(half),
                }
            }
        }
        into.copy_from_nonoverlapping(from, start);
        into.add(end).copy_from_nonoverlapping(from.add(end), bytes - end);
    }
    if PAST_CACHE {
        // Nothing else orders those stores before the one that publishes them.
        _mm_sfence();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_size_and_alignment_is_copied_exactly() {
        let source: Vec<u8> = (0..3000).map(|index| (index % 251 + 1) as u8).collect();
        let copies: [unsafe fn(*const u8, *mut u8, usize); 2] =
            [super::copy, super::copy_past_cache];
        for bytes in (0..40).chain(2040..2180) {
            for (skip, copy) in (0..70).flat_map(|skip| copies.map(|copy| (skip, copy))) {
                let mut target = vec![0; 3000];
                // SAFETY: both vectors hold the range.
                unsafe { copy(source[3..].as_ptr(), target[skip..].as_mut_ptr(), bytes) };
                assert_eq!(target[skip..skip + bytes], source[3..3 + bytes]);
                assert!(target[..skip].iter().chain(&target[skip + bytes..]).all(|&it| it == 0));
            }
        }
    }
}
