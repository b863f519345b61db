//! Putting a staged image in the place of all of this process's memory.
//!
//! The code that does it goes too, so the work is first written down as a list of system calls,
//! which a few instructions on a page of their own then make.

use std::convert::Infallible;
use std::ffi::CStr;
use std::io;
use std::ops::Range;

use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use undying_tether::{Tether, VARIABLE};

use super::contents::{self, KeptFile};
use super::layout::{Bounds, Layout};
use super::{PAGE, describe, load};
use crate::Sequences;
use crate::fork::Quiet;
use crate::store::open_checkpoint;
use crate::x86_64::{self, Script, Step};

/// The variables that lead the program's children to the job and to our library.
const RENEWED: [&str; 3] = [VARIABLE, "LD_PRELOAD", "LD_LIBRARY_PATH"];

/// Where a part of the image waits, and where it belongs.
pub struct Move {
    pub staged: usize,
    pub to: Range<usize>,
}

/// The kernel's `struct prctl_mm_map`.
#[repr(C)]
struct MemoryMap {
    bounds: Bounds,
    auxiliary_vector: usize,
    auxiliary_bytes: u32,
    executable: i32,
}

/// What the loader leaves for the thawed process. The auxiliary vector and the loader's environment
/// follow it, and stay: `/proc` shows that environment, by which the agent knows its processes.
#[repr(C)]
struct Handover {
    map: MemoryMap,
    script: [usize; 2],
    /// Where in the image the contents of files start.
    contents: u64,
}

fn step<const N: usize>(number: libc::c_long, arguments: [usize; N]) -> Step {
    let mut step = [number as usize; 7];
    step[1..].fill(0);
    step[1..=N].copy_from_slice(&arguments);
    step
}

fn move_step(from: usize, length: usize, to: usize) -> Step {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    step(libc::SYS_mremap, [from, length, length, flags as usize, to])
}

/// Maps pages at `at` that begin with `bytes`, and returns where they end.
fn put(at: usize, bytes: &[u8]) -> io::Result<usize> {
    let (length, writable) =
        (bytes.len().next_multiple_of(PAGE), ProtFlags::READ | ProtFlags::WRITE);
    // SAFETY: nothing is replaced, and the bytes fit.
    unsafe {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
        let pages = mm::mmap_anonymous(at as _, length, writable, flags)?;
        pages.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len());
    }
    Ok(at + length)
}

/// `vdso` pairs each part of this process's with where it must go. Returns only if nothing has changed.
///
/// # Safety
/// No other thread or signal handler can run, `stage` holds all of `moves`, and what follows it is free.
pub unsafe fn swap(
    layout: &Layout,
    moves: &[Move],
    vdso: &[(Range<usize>, Move)],
    stage: Range<usize>,
    contents: u64,
) -> io::Result<Infallible> {
    let (handover, environment) = (stage.end, std::fs::read("/proc/self/environ")?);
    let auxiliary_vector = handover + size_of::<Handover>();
    let environment_start = auxiliary_vector + layout.auxiliary_vector.len();
    let kept = [&[0; size_of::<Handover>()], &layout.auxiliary_vector[..], &environment].concat();
    let code = put(handover, &kept)?;
    let first_step = put(code, x86_64::script())?;
    // SAFETY: the page was just mapped.
    unsafe { mm::mprotect(code as _, PAGE, MprotectFlags::READ | MprotectFlags::EXEC) }?;

    // Some kernels seal the vDSO, so it is left alone if it is where it belongs.
    let (settled, displaced): (Vec<_>, Vec<_>) = vdso.iter().partition(|(now, at)| *now == at.to);
    let mut steps: Vec<_> =
        displaced.iter().map(|(now, at)| move_step(now.start, now.len(), at.staged)).collect();
    let most_steps = moves.len() + 3 * vdso.len() + 8;
    let end = put(first_step, &vec![0; most_steps * size_of::<Step>()])?;
    let spared =
        settled.iter().map(|(now, _)| now.clone()).chain(std::iter::once(stage.start..end));
    let doomed = load::gaps_between(spared.collect());
    steps.extend(doomed.iter().map(|gap| step(libc::SYS_munmap, [gap.start, gap.len()])));
    let arrivals = moves.iter().chain(displaced.iter().map(|(_, at)| at));
    steps.extend(arrivals.map(|at| move_step(at.staged, at.to.len(), at.to.start)));
    let (set, all) = (libc::PR_SET_MM as usize, libc::PR_SET_MM_MAP as usize);
    steps.push(step(libc::SYS_prctl, [set, all, handover, size_of::<MemoryMap>()]));
    steps.push(x86_64::set_thread_pointer(layout.thread_pointer));
    // The kernel must not write to this thread's control block once that is gone.
    if let Some(sequences) = Sequences::of_libc().filter(|sequences| sequences.unregister()) {
        steps.push(step(libc::SYS_rseq, sequences.registration(layout.thread_pointer)));
    }

    let mut bounds = layout.bounds;
    bounds.environment = [environment_start, environment_start + environment.len()];
    let auxiliary_bytes = layout.auxiliary_vector.len() as u32;
    let map = MemoryMap { bounds, auxiliary_vector, auxiliary_bytes, executable: -1 };
    // SAFETY: both fit the pages that were mapped for them, and the page at `code` holds a script.
    unsafe {
        (handover as *mut Handover).write(Handover { map, script: [code, end], contents });
        let first = first_step as *mut Step;
        first.copy_from(steps.as_ptr(), steps.len());
        let script = std::mem::transmute::<usize, Script>(code);
        script(first, first.add(steps.len()), layout.stack_pointer, handover)
    }
}

/// A process that has its image's memory and handlers, but no job yet. Until this is dropped, every
/// signal is blocked.
pub struct Thawed {
    /// The value of [`VARIABLE`] that the loader had.
    pub address: &'static str,
    contents: u64,
    _quiet: Quiet,
}

impl Thawed {
    /// # Safety
    /// `handover` is from the script, and `old_environment` is where the image's variables lie.
    pub(super) unsafe fn take_over(
        handover: usize,
        old_environment: [usize; 2],
        quiet: Quiet,
    ) -> Thawed {
        // SAFETY: the loader wrote all this, and its script has ended.
        let (contents, environment) = unsafe {
            let Handover { map, script: [code, end], contents } =
                (handover as *const Handover).read();
            let _ = mm::munmap(code as _, end - code);
            let [start, end] = map.bounds.environment;
            (contents, std::slice::from_raw_parts(start as *const u8, end - start))
        };
        let find = |name| environment.split(|&byte| byte == 0).find(|entry| sets(entry, name));
        // SAFETY: libc's list of variables ends with a null, and the new ones stay for good.
        unsafe {
            let mut slot = libc::environ;
            while let Some(entry) = slot.as_mut().filter(|entry| !entry.is_null()) {
                let name =
                    RENEWED.into_iter().find(|name| sets(CStr::from_ptr(*entry).to_bytes(), name));
                // One that lies elsewhere was set by the program.
                if (old_environment[0]..old_environment[1]).contains(&(*entry as usize))
                    && let Some(new) = name.and_then(find)
                {
                    *entry = new.as_ptr().cast_mut().cast();
                }
                slot = slot.add(1);
            }
        }
        let address =
            find(VARIABLE).and_then(|entry| str::from_utf8(&entry[VARIABLE.len() + 1..]).ok());
        Thawed { address: address.unwrap_or_default(), contents, _quiet: quiet }
    }

    /// Call when the descriptors are back, with the files that the writer was told to keep.
    pub fn refill(&self, tether: &Tether, kept: &[KeptFile]) {
        let refill = || {
            let (_, mut file) = open_checkpoint(&load::path_for(tether)).map_err(describe)?;
            file.seek(self.contents).map_err(describe)?;
            contents::refill(kept, &mut file)
        };
        refill().unwrap_or_else(|reason| load::refuse(tether, reason));
    }
}

fn sets(entry: &[u8], name: &str) -> bool {
    entry.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(b"="))
}
