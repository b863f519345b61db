//! The name that a file's server has for it.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd};

/// A `file_handle` with room for the longest.
#[repr(C)]
struct Handle {
    length: u32,
    kind: i32,
    bytes: [u8; libc::MAX_HANDLE_SZ as usize],
}

/// Of `path` in `directory`, or of `directory` itself if that is empty. No link is followed.
pub fn of(directory: BorrowedFd<'_>, path: &CStr) -> Option<Vec<u8>> {
    let mut handle = Handle { length: libc::MAX_HANDLE_SZ as u32, kind: 0, bytes: [0; _] };
    let mut mount: libc::c_int = 0;
    // SAFETY: the path is terminated, and the kernel writes no more than `length` says there is room for.
    let result = unsafe {
        libc::syscall(
            libc::SYS_name_to_handle_at,
            directory.as_raw_fd(),
            path.as_ptr(),
            &raw mut handle,
            &raw mut mount,
            libc::AT_EMPTY_PATH,
        )
    };
    handle.bytes.get(..handle.length as usize).filter(|_| result == 0).map(<[u8]>::to_vec)
}
