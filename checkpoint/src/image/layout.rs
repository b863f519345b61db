//! The shape of an imaged process: its mappings, and the addresses that the kernel knows it by.

use std::ops::Range;

use rustix::mm::ProtFlags;
use serde::{Deserialize, Serialize};
use undying_os::process::Stat;

use super::Refusal;
use super::maps::Mapping;
use super::surroundings::Surroundings;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Backing {
    /// Among the files of the image's surroundings.
    pub index: usize,
    pub offset: u64,
    pub is_shared: bool,
}

/// One mapping. Pages that the image lacks are its file's, or else zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Region {
    pub range: Range<usize>,
    pub protection: u32,
    pub file: Option<Backing>,
    /// The image holds no more than this of it.
    pub stored_bytes: usize,
    pub grows_down: bool,
    pub is_unreserved: bool,
    pub wants_huge_pages: bool,
    pub is_wiped_on_fork: bool,
    /// It maps a file that cannot be counted on, so the image holds all of it.
    #[serde(skip)]
    pub is_copy: bool,
}

impl Region {
    pub fn of(mapping: &Mapping, surroundings: &Surroundings) -> Region {
        let rights = [(b'r', ProtFlags::READ), (b'w', ProtFlags::WRITE), (b'x', ProtFlags::EXEC)];
        let allowed = rights.into_iter().filter(|&(letter, _)| mapping.allows(letter));
        let (offset, is_shared) = (mapping.offset, mapping.allows(b's'));
        let file = surroundings.index_of(mapping).map(|index| Backing { index, offset, is_shared });
        let is_copy = mapping.inode != 0 && file.is_none();
        Region {
            range: mapping.range.clone(),
            protection: allowed.map(|(_, right)| right.bits()).sum(),
            file,
            stored_bytes: if is_copy { mapping.range.len() } else { mapping.private_bytes },
            grows_down: mapping.has_flag(b"gd"),
            is_unreserved: mapping.has_flag(b"nr"),
            wants_huge_pages: mapping.has_flag(b"hg"),
            is_wiped_on_fork: mapping.has_flag(b"wf"),
            is_copy,
        }
    }

    pub fn protection(&self) -> ProtFlags {
        ProtFlags::from_bits_truncate(self.protection)
    }
}

/// The first fields of the kernel's `struct prctl_mm_map`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[repr(C)]
pub struct Bounds {
    code: [usize; 2],
    data: [usize; 2],
    heap: [usize; 2],
    stack: usize,
    arguments: [usize; 2],
    pub environment: [usize; 2],
}

impl Bounds {
    pub fn capture() -> Bounds {
        let stat = Stat::of("self");
        let field = |number| stat.field(number) as usize;
        Bounds {
            code: [26, 27].map(field),
            data: [45, 46].map(field),
            heap: [47, 47].map(field),
            stack: field(28),
            arguments: [48, 49].map(field),
            environment: [50, 51].map(field),
        }
    }

    /// Call after the last allocation.
    pub fn note_end_of_heap(&mut self) {
        // SAFETY: an address of 0 only asks.
        self.heap[1] = unsafe { libc::syscall(libc::SYS_brk, 0) } as usize;
    }

    /// Whether this kernel lets a process set its own.
    pub fn check_settable() -> Result<(), Refusal> {
        let mut size = 0u32;
        // SAFETY: the call stores one number.
        match unsafe { libc::prctl(libc::PR_SET_MM, libc::PR_SET_MM_MAP_SIZE, &raw mut size, 0, 0) }
        {
            0 => Ok(()),
            _ => {
                Err("this kernel lacks CONFIG_CHECKPOINT_RESTORE, or forbids PR_SET_MM_MAP".into())
            }
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    /// In the order of their addresses.
    pub regions: Vec<Region>,
    pub bounds: Bounds,
    pub auxiliary_vector: Vec<u8>,
    pub stack_pointer: usize,
    pub thread_pointer: usize,
}
