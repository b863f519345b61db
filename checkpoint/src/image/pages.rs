//! An image's memory: pairs of sections, an extent and then its bytes, ended by an empty extent.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::mm::ProtFlags;
use undying_log::sealed;

use super::layout::Region;
use crate::pagemap::{Entry, OF_A_FILE, PAGE, PRESENT, Pagemap, SWAPPED};

/// An extent is checksummed while it is still in the cache.
const EXTENT_BYTES: usize = 512 << 10;
const PAGES_PER_LOOK: usize = 4096;

/// Writes this process's pages. It allocates nothing once it is made.
pub struct Pages {
    pagemap: Pagemap,
    memory: File,
    entries: Vec<Entry>,
    /// Pages pass through here, because the writer's own change while they are written.
    copy: Vec<u8>,
}

fn write_extent(file: &mut sealed::Writer, start: usize, length: usize) -> io::Result<()> {
    file.section([start, length].map(usize::to_le_bytes).as_flattened())
}

pub fn finish(file: &mut sealed::Writer) -> io::Result<()> {
    write_extent(file, 0, 0)
}

/// The addresses of the bytes that come next, or `None` at the end.
pub fn next_extent(file: &mut sealed::Reader) -> Result<Option<Range<usize>>, sealed::Error> {
    let mut extent = [[0; 8]; 2];
    file.section_onto(extent.as_flattened_mut())?;
    let [start, length] = extent.map(usize::from_le_bytes);
    Ok((length > 0).then_some(start..start.saturating_add(length)))
}

impl Pages {
    pub fn new() -> io::Result<Pages> {
        Ok(Pages {
            pagemap: Pagemap::open()?,
            memory: File::open("/proc/self/mem")?,
            entries: vec![Entry::default(); PAGES_PER_LOOK],
            copy: vec![0; EXTENT_BYTES],
        })
    }

    /// Gives back its memory in a thawed process, where its descriptors mean nothing.
    pub fn abandon(self) {
        std::mem::forget((self.pagemap, self.memory));
    }

    pub fn write(&mut self, region: &Region, file: &mut sealed::Writer) -> io::Result<()> {
        let mut filled = 0;
        for (number, address) in region.range.clone().step_by(PAGE).enumerate() {
            if number % PAGES_PER_LOOK == 0 {
                let pages = PAGES_PER_LOOK.min((region.range.end - address) / PAGE);
                self.pagemap.read(address, &mut self.entries[..pages])?;
            }
            let entry = u64::from_ne_bytes(self.entries[number % PAGES_PER_LOOK]);
            let is_private = entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0;
            let is_kept = (is_private || region.is_copy) && self.fetch(region, address, filled)?;
            filled += if is_kept { PAGE } else { 0 };
            let end = address + if is_kept { PAGE } else { 0 };
            if filled > 0 && (!is_kept || filled == EXTENT_BYTES || end == region.range.end) {
                write_extent(file, end - filled, filled)?;
                file.section(&self.copy[..std::mem::take(&mut filled)])?;
            }
        }
        Ok(())
    }

    /// Copies a page to `offset`. False if it can be left out.
    fn fetch(&mut self, region: &Region, address: usize, offset: usize) -> io::Result<bool> {
        let page = &mut self.copy[offset..][..PAGE];
        if region.protection().contains(ProtFlags::READ) && !region.is_copy {
            // SAFETY: the page is readable, and it may be the one that it is copied to.
            unsafe { page.as_mut_ptr().copy_from(address as *const u8, PAGE) };
        } else if let Err(error) = self.memory.read_exact_at(page, address as u64) {
            // A mapping may reach past the end of its file.
            return if region.is_copy { Ok(false) } else { Err(error) };
        }
        Ok(region.file.is_some() || *page != [0; PAGE])
    }
}
