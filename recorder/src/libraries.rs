//! The objects that the process has loaded. `dladdr` would wait for a `dlopen` in another thread,
//! which may be waiting for this one.

use std::ffi::{CStr, c_int, c_void};

pub struct Library<'a> {
    base: u64,
    path: &'a CStr,
    segments: &'a [libc::Elf64_Phdr],
}

impl Library<'_> {
    pub fn holds(&self, address: usize) -> bool {
        let offset = (address as u64).wrapping_sub(self.base);
        self.segments.iter().any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
    }

    pub fn has_in_name(&self, part: &[u8]) -> bool {
        let file = self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        crate::contains(file, part)
    }
}

pub fn any<F: Fn(Library) -> bool>(is_wanted: F) -> bool {
    unsafe extern "C" fn visit<F: Fn(Library) -> bool>(
        object: *mut libc::dl_phdr_info,
        _: usize,
        is_wanted: *mut c_void,
    ) -> c_int {
        // SAFETY: the dynamic linker passes a valid description of a loaded object, and the closure below.
        unsafe {
            let object = &*object;
            c_int::from((*is_wanted.cast::<F>())(Library {
                base: object.dlpi_addr,
                path: CStr::from_ptr(object.dlpi_name),
                segments: std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            }))
        }
    }
    // SAFETY: the callback only reads what it is given.
    unsafe {
        libc::dl_iterate_phdr(Some(visit::<F>), (&raw const is_wanted).cast_mut().cast()) != 0
    }
}
