//! What the kernel says about each page of this process; see `proc_pid_pagemap(5)`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

pub const PAGE: usize = 4096;

pub const PRESENT: u64 = 1 << 63;
pub const SWAPPED: u64 = 1 << 62;
pub const OF_A_FILE: u64 = 1 << 61;
pub const EXCLUSIVE: u64 = 1 << 56;

/// A page's bits, in this processor's byte order.
pub type Entry = [u8; 8];

pub struct Pagemap(File);

impl Pagemap {
    pub fn open() -> io::Result<Pagemap> {
        File::open("/proc/self/pagemap").map(Pagemap)
    }

    /// Fills in the entries of the pages from `address` on.
    pub fn read(&self, address: usize, entries: &mut [Entry]) -> io::Result<()> {
        self.0
            .read_exact_at(entries.as_flattened_mut(), (address / PAGE * size_of::<Entry>()) as u64)
    }
}
