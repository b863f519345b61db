//! The C library's streams.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, RawFd};

use super::ReadAhead;

/// The start of glibc's `FILE`, which its headers make part of the ABI.
#[repr(C)]
struct Stream {
    flags: c_int,
    next: *const u8,
    end: *const u8,
    _areas: [*const u8; 4],
    /// Null until the stream is first used.
    buffer: *const u8,
    buffer_end: *const u8,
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

/// Shows `visit` each stream of a descriptor, locked. One that a thread is waiting on is left out.
fn for_each(mut visit: impl FnMut(*mut Stream)) {
    // SAFETY: streams stay in the list, and open, while it is locked.
    unsafe {
        _IO_list_lock();
        let mut stream = _IO_list_all;
        while !stream.is_null() {
            if ftrylockfile(stream) == 0 {
                if (*stream).descriptor >= 0 {
                    visit(stream);
                }
                funlockfile(stream);
            }
            stream = (*stream).chain;
        }
        _IO_list_unlock();
    }
}

/// The same for those from which bytes can be read.
fn for_each_input(mut visit: impl FnMut(*mut Stream)) {
    for_each(|stream| {
        // SAFETY: the stream is locked and open.
        if unsafe { __freadable(stream) != 0 && fwide(stream, 0) <= 0 } {
            visit(stream);
        }
    });
}

/// Whether `fd` has a stream of which `is_wanted` holds. That is given it locked and open.
fn any_of(fd: RawFd, is_wanted: impl Fn(*mut Stream) -> bool) -> bool {
    let mut is_found = false;
    // SAFETY: the stream is locked and open.
    for_each(|stream| is_found |= unsafe { (*stream).descriptor } == fd && is_wanted(stream));
    is_found
}

pub fn has_stream(fd: RawFd) -> bool {
    any_of(fd, |_| true)
}

pub fn is_wide(fd: RawFd) -> bool {
    // SAFETY: see `any_of`.
    any_of(fd, |stream| unsafe { fwide(stream, 0) > 0 })
}

/// Whether a read of `length` bytes from `fd` was that of a stream which [`save`] covers.
pub fn has_read(fd: RawFd, length: usize) -> bool {
    // SAFETY: see `any_of`.
    any_of(fd, |stream| unsafe {
        let size = (*stream).buffer_end.addr() - (*stream).buffer.addr();
        fwide(stream, 0) < 0 && size > 1 && length.is_multiple_of(size)
    })
}

/// A stream that the program has opened, and that the C library has not read or written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unused {
    pub address: usize,
    /// Tells it from an earlier stream at that address.
    inode: u64,
}

pub fn unused() -> Vec<Unused> {
    let mut found = Vec::new();
    // SAFETY: the stream is locked, so its descriptor is open.
    for_each(|stream| unsafe {
        if (*stream).buffer.is_null() && (*stream).descriptor > libc::STDERR_FILENO {
            let facts = rustix::fs::fstat(BorrowedFd::borrow_raw((*stream).descriptor));
            found.push(Unused { address: stream.addr(), inode: facts.map_or(0, |it| it.st_ino) });
        }
    });
    found
}

pub fn flush_all() {
    // SAFETY: a null stream asks libc to flush them all.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

pub fn save() -> ReadAhead {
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
pub fn restore(saved: &ReadAhead) {
    // SAFETY: the stream is locked and open. glibc takes any number of bytes back.
    for_each_input(|stream| unsafe {
        __fpurge(stream);
        (*stream).offset = -1;
        for &byte in saved.get(&(*stream).descriptor).into_iter().flatten().rev() {
            libc::ungetc(byte.into(), stream.cast());
        }
    });
}
