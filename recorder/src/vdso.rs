//! Keeps glibc's own code from asking the vDSO, where no trap and no interposer would see it.
//!
//! `mkstemp` makes its names from the clock that way, and newer versions get their random numbers so.
//! The dynamic linker keeps the vDSO's addresses in one structure, and ours take their places there.

use std::ffi::{CStr, c_int, c_void};
use std::mem::MaybeUninit;

use rustix::io::Errno;
use rustix::mm::{Advice, MprotectFlags, madvise, mprotect};

use crate::clock::{self, NANOSECONDS};

/// Asks `dladdr1` for the symbol's entry in its table.
const WANT_SYMBOL: c_int = 1;
const MAX_VDSO_BYTES: usize = 64 << 10;

extern "C" fn clock_gettime(clock: libc::clockid_t, into: &mut libc::timespec) -> c_int {
    let read = clock::read(clock).map(|now| {
        *into = libc::timespec { tv_sec: now / NANOSECONDS, tv_nsec: now % NANOSECONDS }
    });
    read.map_or_else(|errno| -errno, |()| 0)
}

/// Makes the system call from where it is trapped like any other.
extern "C" fn getrandom(buffer: *mut c_void, length: usize, flags: u32) -> i64 {
    // SAFETY: glibc passes on what its caller lent it.
    match unsafe { libc::syscall(libc::SYS_getrandom, buffer, length, flags) } {
        -1 => -i64::from(std::io::Error::last_os_error().raw_os_error().unwrap_or(libc::EIO)),
        count => count,
    }
}

/// The name and size of the symbol that starts at `address`.
fn symbol_at(address: usize) -> Option<(&'static [u8], usize)> {
    let (mut info, mut entry) = (MaybeUninit::<libc::Dl_info>::zeroed(), std::ptr::null_mut());
    // SAFETY: `dladdr1` fills both in or leaves them zero, and neither library is ever unloaded.
    unsafe {
        libc::dladdr1(address as *const c_void, info.as_mut_ptr(), &mut entry, WANT_SYMBOL);
        let (info, entry) = (info.assume_init(), entry.cast::<libc::Elf64_Sym>().as_ref()?);
        (info.dli_saddr as usize == address)
            .then(|| (CStr::from_ptr(info.dli_sname).to_bytes(), entry.st_size as usize))
    }
}

/// Does nothing under a libc that is built another way.
pub fn divert() {
    // SAFETY: these only look things up.
    let (table, vdso) = unsafe {
        (
            libc::dlsym(libc::RTLD_DEFAULT, c"_rtld_global_ro".as_ptr()).cast::<usize>(),
            libc::getauxval(libc::AT_SYSINFO_EHDR) as usize,
        )
    };
    let Some((_, size)) = symbol_at(table as usize).filter(|_| vdso != 0) else { return };
    for slot in (0..size / size_of::<usize>()).map(|index| table.wrapping_add(index)) {
        // SAFETY: the slot is within the structure.
        let target =
            Some(unsafe { *slot }).filter(|target| target.wrapping_sub(vdso) < MAX_VDSO_BYTES);
        let ours = match target.and_then(symbol_at) {
            Some((name, _)) if name.ends_with(b"clock_gettime") => {
                clock_gettime as *const () as usize
            }
            Some((name, _)) if name.ends_with(b"getrandom") => getrandom as *const () as usize,
            _ => continue,
        };
        // SAFETY: the slot holds a function of the same type, or one that takes further arguments.
        unsafe { overwrite(slot, ours) };
    }
}

/// # Safety
/// `slot` is mapped, and whoever reads it is content with `value`.
unsafe fn overwrite(slot: *mut usize, value: usize) {
    let size = rustix::param::page_size();
    let page = slot.map_addr(|address| address & !(size - 1)).cast();
    // SAFETY: the page is mapped. The first call changes nothing, and fails if the page is read-only.
    unsafe {
        let is_read_only = madvise(page, size, Advice::LinuxPopulateWrite) == Err(Errno::INVAL);
        if mprotect(page, size, MprotectFlags::READ | MprotectFlags::WRITE).is_ok() {
            slot.write_volatile(value);
            if is_read_only {
                let _ = mprotect(page, size, MprotectFlags::READ);
            }
        }
    }
}
