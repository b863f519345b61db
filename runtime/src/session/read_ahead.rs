//! What the C library has read from a descriptor and not yet given to the program. A checkpoint
//! keeps each descriptor's position, which is past those bytes, so it must keep them too.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::RawFd;

pub(super) type ReadAhead = BTreeMap<RawFd, Vec<u8>>;

/// The start of glibc's `FILE`, which its headers make part of the ABI.
#[repr(C)]
struct Stream {
    flags: c_int,
    next: *const u8,
    end: *const u8,
    _areas: [*const u8; 6],
    /// While bytes that were pushed back are being read, this is the rest of the buffer.
    set_aside: *const u8,
    _pushed_back: *const u8,
    set_aside_end: *const u8,
    _markers: usize,
    chain: *mut Stream,
    descriptor: RawFd,
    _unused: [u32; 7],
    /// The descriptor's position, or -1 if it must be asked for.
    offset: i64,
}

const _: () = assert!(std::mem::offset_of!(Stream, offset) == 144);
const READS_PUSHED_BACK: c_int = 0x100;

unsafe extern "C" {
    static _IO_list_all: *mut Stream;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn ftrylockfile(stream: *mut Stream) -> c_int;
    fn funlockfile(stream: *mut Stream);
    fn fwide(stream: *mut Stream, mode: c_int) -> c_int;
    fn __freading(stream: *mut Stream) -> c_int;
    fn __freadable(stream: *mut Stream) -> c_int;
    fn __fpurge(stream: *mut Stream);
}

/// Shows `visit` each readable stream of bytes, locked. One that a thread is waiting on is left out.
fn for_each_input(mut visit: impl FnMut(*mut Stream)) {
    // SAFETY: streams stay in the list, and open, while it is locked.
    unsafe {
        _IO_list_lock();
        let mut stream = _IO_list_all;
        while !stream.is_null() {
            if ftrylockfile(stream) == 0 {
                if (*stream).descriptor >= 0 && __freadable(stream) != 0 && fwide(stream, 0) <= 0 {
                    visit(stream);
                }
                funlockfile(stream);
            }
            stream = (*stream).chain;
        }
        _IO_list_unlock();
    }
}

pub(super) fn save() -> ReadAhead {
    let mut saved = ReadAhead::new();
    // SAFETY: the stream is locked, and each pair of pointers bounds one of its buffers.
    for_each_input(|stream| unsafe {
        let between = |start: *const u8, end: *const u8| match start < end {
            true => std::slice::from_raw_parts(start, end.offset_from_unsigned(start)),
            false => &[],
        };
        let mut unread = between((*stream).next, (*stream).end).to_vec();
        if (*stream).flags & READS_PUSHED_BACK != 0 {
            unread.extend(between((*stream).set_aside, (*stream).set_aside_end));
        }
        if __freading(stream) != 0 && !unread.is_empty() {
            saved.insert((*stream).descriptor, unread);
        }
    });
    saved
}

/// The descriptors have just been moved to where the checkpoint had them.
pub(super) fn restore(saved: &ReadAhead) {
    // SAFETY: the stream is locked and open. glibc takes any number of bytes back.
    for_each_input(|stream| unsafe {
        __fpurge(stream);
        (*stream).offset = -1;
        for &byte in saved.get(&(*stream).descriptor).into_iter().flatten().rev() {
            libc::ungetc(byte.into(), stream.cast());
        }
    });
}
