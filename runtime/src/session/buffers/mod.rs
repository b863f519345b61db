//! The buffers between the program and its descriptors.
//!
//! A checkpoint keeps each descriptor's position. Output that is still in a buffer comes after that,
//! and input that is in one before it. So the first is flushed and the second is stored, in each
//! library whose buffers can be reached. With any other, no checkpoint is stored.

mod filebuf;
mod fortran;
mod stdio;

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::os::fd::RawFd;
use std::ptr::NonNull;

use serde::{Deserialize, Serialize};
use undying_recorder::Input;

use super::Guard;
use filebuf::Filebuf;
use fortran::{Fortran, Units};

/// What each library asks for when its buffer is empty, and the least that Rust's and Python's do.
const FILEBUF_REFILL: usize = 8191;
const FORTRAN_PIPE_REFILL: usize = 80;
const LEAST_REFILL: usize = 4096;

/// The bytes that have been read from each descriptor, and not yet given to the program.
pub(super) type ReadAhead = BTreeMap<RawFd, Vec<u8>>;

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OtherInputs {
    filebufs: ReadAhead,
    units: Units,
}

pub(super) struct Inputs {
    pub stdio: ReadAhead,
    pub others: OtherInputs,
}

fn symbol(name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: this only looks the name up. A lookup that failed is none of the program's business.
    unsafe {
        let found = NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        libc::dlerror();
        found
    }
}

/// Whether the last read of `input` may have filled a buffer of a library that is not known here.
fn may_be_ahead(input: &Input) -> bool {
    let is_block = input.refill >= LEAST_REFILL && input.refill.is_power_of_two();
    match input.refill {
        FILEBUF_REFILL => true,
        FORTRAN_PIPE_REFILL => input.is_pipe && input.is_late && Fortran::loaded().is_some(),
        _ if !is_block => false,
        // Undying's Python package empties the buffers of files. Of pipes it keeps only `sys.stdin`,
        // which it reads in less than a block.
        _ if input.is_pipe && symbol(c"Py_IsInitialized").is_some() => true,
        _ => undying_recorder::is_in_rust_program() || stdio::is_wide(input.fd),
    }
}

/// The error completes "Its checkpoints are not stored, since".
fn save_inputs(filebufs: &[Filebuf], fortran: Option<Fortran>) -> Result<Inputs, String> {
    let inputs = undying_recorder::prologues_inputs();
    let units = fortran.map_or(Some(Units::new()), |fortran| fortran.save(&inputs));
    let units =
        units.ok_or("its Fortran units cannot be found on the host that it has moved to")?;
    let (mut others, mut unknown) = (OtherInputs { filebufs: ReadAhead::new(), units }, None);
    for input in inputs.iter().filter(|input| !others.units.contains_key(&input.fd)) {
        if let Some(filebuf) = filebufs.iter().find(|it| it.fd == input.fd) {
            others.filebufs.insert(input.fd, filebuf.unread());
        } else if !stdio::has_read(input.fd, input.refill) && may_be_ahead(input) {
            unknown = Some(input.fd);
        }
    }
    match unknown {
        None => Ok(Inputs { stdio: stdio::save(), others }),
        Some(0) => Err("it reads standard input through a buffer that they cannot hold; \
                        read all of it before the restore"
            .into()),
        Some(fd) => Err(format!(
            "it reads {} through a buffer that they cannot hold; \
             open it after the restore, or save its position",
            std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default().display()
        )),
    }
}

/// The descriptors have just been moved to where the checkpoint had them.
pub(super) fn restore(Inputs { stdio, others }: &Inputs) {
    stdio::restore(stdio);
    for filebuf in filebuf::all() {
        filebuf.restore(others.filebufs.get(&filebuf.fd).map_or(&[], Vec::as_slice));
    }
    Fortran::loaded().inspect(|fortran| fortran.restore(&others.units));
}

impl Guard {
    /// Flushes all output, and returns the inputs or why a checkpoint would lose something. Every
    /// life must call this at the same points, since it changes what the program reads and writes.
    pub(super) fn settle_buffers(&mut self) -> Result<Inputs, String> {
        let inputs = save_inputs(&filebuf::all(), Fortran::loaded());
        self.flush_buffers().and(inputs)
    }

    pub(super) fn flush_buffers(&mut self) -> Result<(), String> {
        let (mut filebufs, fortran, mut outcome) = (filebuf::all(), Fortran::loaded(), Ok(()));
        let units = fortran.map(Fortran::open_units).unwrap_or_default();
        filebufs.retain(Filebuf::holds_output);
        // They have no locks.
        if !filebufs.is_empty() && undying_recorder::has_own_threads() {
            filebufs.clear();
            outcome = Err("it has threads, and a C++ stream that is not flushed".into());
        }
        self.unlocked(|| {
            filebufs.iter().for_each(Filebuf::flush);
            fortran.inspect(|fortran| fortran.flush(&units));
            stdio::flush_all();
        });
        outcome
    }
}
