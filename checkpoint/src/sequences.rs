//! Restartable sequences: the part of a thread's control block in which the kernel keeps the number
//! of its core. Neither our forks nor a thawed process have the registration that libc made.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::x86_64::{RSEQ_SIGNATURE, thread_pointer};

const LEAST_BYTES: usize = 32;
const UNREGISTER: usize = 1;

#[derive(Clone, Copy)]
pub struct Sequences {
    offset: isize,
    length: usize,
}

impl Sequences {
    /// `None` if libc has registered none. The first call may use the program's heap, so it must
    /// come at the same point of every life.
    pub fn of_libc() -> Option<Sequences> {
        static FOUND: OnceLock<Option<Sequences>> = OnceLock::new();
        // SAFETY: where libc has these two, they have these types.
        *FOUND.get_or_init(|| unsafe {
            let find = |name: &CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            let offset = find(c"__rseq_offset").cast::<isize>().as_ref();
            let size = find(c"__rseq_size").cast::<u32>().as_ref().filter(|&&size| size > 0);
            // A lookup that failed is none of the program's business.
            libc::dlerror();
            Some(Sequences { offset: *offset?, length: LEAST_BYTES.max(*size? as usize) })
        })
    }

    /// The arguments of the call that registers the thread at `thread_pointer`.
    pub(crate) fn registration(self, thread_pointer: usize) -> [usize; 4] {
        [thread_pointer.wrapping_add_signed(self.offset), self.length, 0, RSEQ_SIGNATURE]
    }

    fn call(self, flags: usize) -> bool {
        let [area, length, _, signature] = self.registration(thread_pointer());
        // SAFETY: libc has set the area aside for this.
        unsafe { libc::syscall(libc::SYS_rseq, area, length, flags, signature) == 0 }
    }

    pub(crate) fn register(self) {
        self.call(0);
    }

    pub(crate) fn unregister(self) -> bool {
        self.call(UNREGISTER)
    }
}
