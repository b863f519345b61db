//! Reading an image into a spare part of this process's address space. Whatever can go wrong with
//! an image goes wrong here, while the process can still say why.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;

use rustix::mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags};
use undying_log::sealed;
use undying_os::{fail_point, machine};
use undying_protocol::control::Report;
use undying_tether::Tether;

use super::layout::{Bounds, Layout, Region};
use super::surroundings::{Surroundings, Vdso, our_library};
use super::swap::{self, Move};
use super::{PAGE, Refusal, describe, maps, pages};
use crate::fork::Quiet;
use crate::store::{Store, open_checkpoint};
use crate::x86_64::ADDRESS_LIMIT;

/// Regions keep their place within a huge page, so that moving them moves whole page tables.
const HUGE_PAGE: usize = 2 << 20;
/// Threads take turns at reading this much.
const STRIPE: usize = 16 << 20;
const MOST_THREADS: usize = 4;

pub(super) fn path_for(tether: &Tether) -> PathBuf {
    let serial = tether.orders().checkpoint.load(SeqCst);
    Store(tether.settings().job_dir.clone()).checkpoint(tether.rank, serial)
}

/// An image's surroundings, and the reader of its layout.
pub(super) fn open(path: &Path) -> Result<(Surroundings, sealed::Reader), Refusal> {
    match open_checkpoint(path).map_err(describe)? {
        (head, mut file) if head.is_image => Ok((file.value().map_err(describe)?, file)),
        _ => Err(format!("{path:?} is not an image")),
    }
}

/// Says why the image at `path` could not be loaded on this host, as far as any process can tell.
pub fn check_host(path: &Path) -> Result<(), Refusal> {
    let (surroundings, _) = open(path)?;
    let text = maps::read().map_err(describe)?;
    surroundings.check_machine(&maps::parse(&text).collect::<Vec<_>>())?;
    let mut files = surroundings.files.iter().filter(|file| !file.is_ours());
    files.try_for_each(|file| file.open(file.path.as_ref()).map(drop))
}

/// Makes this process the one in the image that the orders name.
pub fn thaw(tether: &Tether) -> ! {
    let _quiet = Quiet::new();
    let Err(reason) = load(&path_for(tether));
    refuse(tether, reason)
}

pub(super) fn refuse(tether: &Tether, reason: Refusal) -> ! {
    tether.report(Report::ImageRefused(reason));
    tether.await_orders(|_| None)
}

fn load(path: &Path) -> Result<Infallible, Refusal> {
    Bounds::check_settable()?;
    crate::check_threads_are_gone().map_err(|_| "a library has started a thread already")?;
    let (surroundings, mut file) = open(path)?;
    let text = maps::read().map_err(describe)?;
    let mappings: Vec<_> = maps::parse(&text).collect();
    surroundings.check_build(&mappings)?;
    surroundings.check_machine(&mappings)?;
    let layout: Layout = file.value().map_err(describe)?;

    let (ours, vdso) = (our_library(&mappings), Vdso::of(&mappings));
    let imaged = layout.regions.iter().map(|region| &region.range).chain(&surroundings.vdso.parts);
    let mut stage = Stage::amid(imaged.chain(mappings.iter().map(|mapping| &mapping.range)));
    let moves: Vec<_> = layout.regions.iter().map(|region| stage.place(&region.range)).collect();
    let vdso_moves: Vec<_> = surroundings.vdso.parts.iter().map(|part| stage.place(part)).collect();
    let staged = || layout.regions.iter().zip(&moves);

    let no_room = |error| format!("there is no room for its memory: {error}");
    for (region, at) in staged().filter(|(region, _)| region.file.is_none()) {
        map(region, at.staged, None).map_err(no_room)?;
    }
    for (index, mapped) in surroundings.files.iter().enumerate() {
        let path = ours.as_deref().filter(|_| mapped.is_ours()).unwrap_or(mapped.path.as_ref());
        let file = mapped.open(path)?;
        for (region, at) in staged().filter(|it| it.0.file.is_some_and(|it| it.index == index)) {
            map(region, at.staged, Some(&file))
                .map_err(|error| format!("{path:?} cannot be mapped: {error}"))?;
        }
    }
    // Most of a load is page faults. A kernel that always uses huge pages needs no hint.
    let hints = machine::read("/sys/kernel/mm/transparent_hugepage/enabled").contains("[madvise]");
    let is_dense = |region: &Region| {
        hints && region.file.is_none() && region.stored_bytes >= region.range.len() / 8 * 7
    };
    for (_, at) in staged().filter(|(region, _)| is_dense(region) || region.wants_huge_pages) {
        advise(at.staged, at.to.len(), Advice::LinuxHugepage);
    }
    let contents = read_memory(path, file.offset(), &layout.regions, &moves)?;
    for (region, at) in staged().filter(|(region, _)| region.stored_bytes > 0) {
        if is_dense(region) && !region.wants_huge_pages {
            advise(at.staged, at.to.len(), Advice::LinuxNoHugepage);
        }
        let protection = MprotectFlags::from_bits_truncate(region.protection);
        // SAFETY: nothing refers to the staged region.
        unsafe { mm::mprotect(at.staged as _, at.to.len(), protection) }
            .map_err(|error| format!("its memory cannot be protected as it was: {error}"))?;
    }
    fail_point::reach("thaw-loaded");
    let vdso: Vec<_> = vdso.parts.into_iter().zip(vdso_moves).collect();
    // SAFETY: this is the only thread, signals are blocked, and the stage holds the whole image.
    unsafe { swap::swap(&layout, &moves, &vdso, stage.0, contents) }.map_err(no_room)
}

/// The addresses in use for the image, in the middle of the widest gap that both processes have.
struct Stage(Range<usize>);

impl Stage {
    fn amid<'r>(taken: impl Iterator<Item = &'r Range<usize>>) -> Stage {
        let gaps = gaps_between(taken.cloned().collect());
        let widest = gaps.into_iter().max_by_key(Range::len).unwrap_or_default();
        let start = widest.start.midpoint(widest.end).next_multiple_of(HUGE_PAGE);
        Stage(start..start)
    }

    fn place(&mut self, range: &Range<usize>) -> Move {
        let staged = self.0.end + range.start % HUGE_PAGE;
        self.0.end = (staged + range.len() + PAGE).next_multiple_of(HUGE_PAGE);
        Move { staged, to: range.clone() }
    }
}

/// The parts of the address space that are in none of `taken`.
pub(super) fn gaps_between(mut taken: Vec<Range<usize>>) -> Vec<Range<usize>> {
    taken.retain(|range| range.start < ADDRESS_LIMIT);
    taken.push(ADDRESS_LIMIT..ADDRESS_LIMIT);
    taken.sort_unstable_by_key(|range| range.start);
    let mut reached = 0;
    let gap_before = |range: Range<usize>| {
        let gap = reached..range.start;
        reached = reached.max(range.end);
        gap
    };
    taken.into_iter().map(gap_before).filter(|gap| !gap.is_empty()).collect()
}

fn map(region: &Region, at: usize, file: Option<&File>) -> io::Result<()> {
    let is_shared = region.file.is_some_and(|backing| backing.is_shared);
    let mut flags = if is_shared { MapFlags::SHARED } else { MapFlags::PRIVATE };
    flags.set(MapFlags::GROWSDOWN, region.grows_down);
    flags.set(MapFlags::NORESERVE, region.is_unreserved);
    let (flags, length) = (flags | MapFlags::FIXED_NOREPLACE, region.range.len());
    let writable = ProtFlags::READ | ProtFlags::WRITE;
    let protection = if region.stored_bytes > 0 { writable } else { region.protection() };
    // SAFETY: nothing is replaced.
    unsafe {
        match file.zip(region.file) {
            Some((file, backing)) => {
                mm::mmap(at as _, length, protection, flags, file, backing.offset)
            }
            None => mm::mmap_anonymous(at as _, length, protection, flags),
        }
    }?;
    if region.is_wiped_on_fork {
        advise(at, length, Advice::LinuxWipeOnFork);
    }
    Ok(())
}

fn advise(at: usize, length: usize, advice: Advice) {
    // SAFETY: no advice that is given here changes any contents.
    let _ = unsafe { mm::madvise(at as _, length, advice) };
}

/// Returns where in the file the memory ends.
fn read_memory(path: &Path, from: u64, regions: &[Region], moves: &[Move]) -> Result<u64, Refusal> {
    let stripes = regions.iter().map(|region| region.stored_bytes).sum::<usize>().div_ceil(STRIPE);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = cores.min(stripes).clamp(1, MOST_THREADS);
    let read_share = |turn: usize| {
        let (_, mut file) = open_checkpoint(path)?;
        file.seek(from)?;
        while let Some(extent) = pages::next_extent(&mut file)? {
            if extent.start / STRIPE % threads != turn {
                file.skip_section(extent.len())?;
                continue;
            }
            let index = regions.partition_point(|region| region.range.end < extent.end);
            let holds =
                |region: &&Region| region.stored_bytes > 0 && region.range.start <= extent.start;
            let region = regions.get(index).filter(holds).ok_or_else(|| file.damaged())?;
            let at = moves[index].staged + (extent.start - region.range.start);
            advise(at, extent.len(), Advice::LinuxPopulateWrite);
            // SAFETY: the extent is within a staged region that is writable, and is this thread's.
            file.section_onto(unsafe { std::slice::from_raw_parts_mut(at as _, extent.len()) })?;
        }
        Ok::<_, sealed::Error>(file.offset())
    };
    std::thread::scope(|scope| {
        let spawn =
            |turn| std::thread::Builder::new().spawn_scoped(scope, move || read_share(turn));
        let helpers: Vec<_> = (1..threads).map(|turn| (turn, spawn(turn))).collect();
        let own = read_share(0).map_err(describe);
        // Only a join waits until the thread has left its stack.
        let helped = helpers.into_iter().map(|(turn, helper)| match helper {
            Ok(helper) => helper.join().map_err(|_| describe("a thread failed"))?.map_err(describe),
            Err(_) => read_share(turn).map_err(describe),
        });
        helped.fold(own, Result::and)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gaps_lie_outside_ranges_that_overlap() {
        let taken = vec![50..60, 10..40, 20..30, 40..45, usize::MAX - 9..usize::MAX];
        assert_eq!(gaps_between(taken), [0..10, 45..50, 60..ADDRESS_LIMIT]);
    }
}
