//! The units of gfortran's library, through the calls that its compiler makes for `INQUIRE`, `FTELL`,
//! `FSEEK` and `FLUSH`.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};
use undying_os::descriptor;
use undying_recorder::Input;

use super::stdio;

/// `INQUIRE`'s flags for `IOSTAT=`, `NUMBER=` and `FILE=`.
const ASKS_FOR_NUMBER: c_int = 1 << 5 | 1 << 9 | 1 << 14;
const NOT_CONNECTED: c_int = -1;

/// The library keeps its own count of where it is in a file, and cuts the file there when it writes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Unit {
    number: c_int,
    place: i64,
}

pub type Units = BTreeMap<RawFd, Unit>;

/// Those of the prologue.
static KNOWN: OnceLock<Units> = OnceLock::new();

/// The parameters of `INQUIRE`. Only those that the flags name are read.
#[repr(C)]
struct Inquiry {
    flags: c_int,
    _before_status: [u32; 9],
    status: *mut c_int,
    _before_number: [usize; 2],
    number: *mut c_int,
    _before_file: [usize; 4],
    file: *const c_char,
    file_length: usize,
    _others: [usize; 96],
}

const _: () = assert!(std::mem::offset_of!(Inquiry, file) == 104);

#[derive(Clone, Copy)]
pub struct Fortran {
    inquire: unsafe extern "C" fn(*mut Inquiry),
    descriptor_of: extern "C" fn(&c_int) -> c_int,
    tell: extern "C" fn(&c_int, &mut i64),
    seek: extern "C" fn(&c_int, &i64, &c_int, &mut c_int),
    flush: extern "C" fn(Option<&c_int>),
}

/// # Safety
/// `F` is the type of the function with this name in version 5 of the library.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    super::symbol(name)?;
    // SAFETY: the lookup changes nothing, and the caller vouches for the type.
    unsafe {
        let found = libc::dlvsym(libc::RTLD_DEFAULT, name.as_ptr(), c"GFORTRAN_8".as_ptr());
        (!found.is_null()).then(|| std::mem::transmute_copy(&found))
    }
}

impl Fortran {
    pub fn loaded() -> Option<Fortran> {
        // SAFETY: compiled programs call each of these with these types.
        unsafe {
            Some(Fortran {
                inquire: function(c"_gfortran_st_inquire")?,
                descriptor_of: function(c"_gfortran_fnum_i4")?,
                tell: function(c"_gfortran_ftell_i8_sub")?,
                seek: function(c"_gfortran_fseek_sub")?,
                flush: function(c"_gfortran_flush_i4")?,
            })
        }
    }

    fn unit_of(self, fd: RawFd) -> Option<c_int> {
        let (path, mut status, mut unit) = (format!("/proc/self/fd/{fd}"), 0, NOT_CONNECTED);
        // SAFETY: all zeros asks for nothing, and what is then asked for outlives the call.
        unsafe {
            (self.inquire)(&mut Inquiry {
                flags: ASKS_FOR_NUMBER,
                status: &raw mut status,
                number: &raw mut unit,
                file: path.as_ptr().cast(),
                file_length: path.len(),
                ..std::mem::zeroed()
            });
        }
        (status == 0 && unit != NOT_CONNECTED && (self.descriptor_of)(&unit) == fd).then_some(unit)
    }

    /// The units among the prologue's descriptors, if they can be told.
    fn find_units(self, inputs: &[Input]) -> Option<Units> {
        // The library knows a file by the number that its device had on the rank's first host.
        let has_moved = undying_tether::get().is_some_and(|it| it.board().moved.load(Relaxed));
        let mut units = Units::new();
        for &Input { fd, is_pipe, .. } in inputs {
            // Other libraries may write to these too, and this one never moves them.
            if is_pipe || [libc::STDOUT_FILENO, libc::STDERR_FILENO].contains(&fd) {
                continue;
            }
            match self.unit_of(fd) {
                Some(number) => drop(units.insert(fd, Unit { number, place: 0 })),
                None if has_moved && !stdio::has_stream(fd) => return None,
                None => {}
            }
        }
        Some(units)
    }

    /// This also gives back what was read past the last record.
    fn place_in(self, unit: c_int) -> i64 {
        let mut place = 0;
        (self.tell)(&unit, &mut place);
        place
    }

    pub fn save(self, inputs: &[Input]) -> Option<Units> {
        let known = match KNOWN.get() {
            Some(known) => known,
            None => self.find_units(inputs).map(|found| KNOWN.get_or_init(|| found))?,
        };
        let still_open = inputs.iter().filter_map(|it| Some((it.fd, known.get(&it.fd)?.number)));
        Some(
            still_open
                .map(|(fd, number)| (fd, Unit { number, place: self.place_in(number) }))
                .collect(),
        )
    }

    pub fn restore(self, units: &Units) {
        for (&fd, &Unit { number, place }) in KNOWN.get_or_init(|| units.clone()) {
            self.place_in(number);
            (self.flush)(Some(&number));
            (self.seek)(&number, &place, &libc::SEEK_SET, &mut 0);
            // The library moves the descriptor only if it last left it somewhere else.
            // SAFETY: the call touches no memory.
            unsafe { libc::lseek(fd, place, libc::SEEK_SET) };
        }
    }

    /// Every unit that is open on a file.
    pub fn open_units(self) -> Vec<c_int> {
        let programs = descriptor::all().into_iter().filter(|&fd| fd < descriptor::first_high());
        let known = |fd| KNOWN.get()?.get(&fd).map(|unit| unit.number);
        let prologues = undying_recorder::prologues_inputs();
        let unit = |fd| match prologues.iter().any(|it| it.fd == fd).then(|| known(fd)).flatten() {
            None => self.unit_of(fd),
            known => known,
        };
        programs.filter_map(unit).collect()
    }

    /// This also empties their buffers of input. The library's flush of all units leaves out
    /// those from `NEWUNIT`.
    pub fn flush(self, units: &[c_int]) {
        (self.flush)(None);
        units.iter().for_each(|unit| (self.flush)(Some(unit)));
    }
}
