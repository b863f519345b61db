//! The open files that a thawed process would not find again, and that its image therefore holds.
//!
//! The rank writes on while they are copied. That does no harm: its replay repeats those writes.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

use undying_log::sealed;

use super::{Refusal, describe};

const PIECE: u64 = 1 << 20;

/// A descriptor, and how long its file was.
pub type KeptFile = (RawFd, u64);

fn path(descriptor: RawFd) -> String {
    format!("/proc/self/fd/{descriptor}")
}

pub fn write(kept: &[KeptFile], image: &mut sealed::Writer) -> io::Result<()> {
    for &(descriptor, length) in kept {
        let mut file = File::open(path(descriptor))?.chain(io::repeat(0));
        for offset in (0..length).step_by(PIECE as usize) {
            let mut piece = vec![0; PIECE.min(length - offset) as usize];
            file.read_exact(&mut piece)?;
            image.section(&piece)?;
        }
    }
    Ok(())
}

/// Gives each file the end that it lacks.
pub fn refill(kept: &[KeptFile], image: &mut sealed::Reader) -> Result<(), Refusal> {
    for &(descriptor, length) in kept {
        let failed = |error| format!("the file of its descriptor {descriptor} is lost: {error}");
        let present = std::fs::metadata(path(descriptor)).map_err(failed)?.len();
        let open = || File::options().write(true).open(path(descriptor));
        let file = (present < length).then(open).transpose().map_err(failed)?;
        for offset in (0..length).step_by(PIECE as usize) {
            let piece = image.section().map_err(describe)?;
            file.iter().try_for_each(|file| file.write_all_at(&piece, offset)).map_err(failed)?;
        }
    }
    Ok(())
}
