//! Whether a program that is about to be executed will load our library, which watches it.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::abi::{DT_NEEDED, EM_X86_64, PT_INTERP};
use elf::endian::AnyEndian;
use rustix::fs::Access;
use rustix::process::{getgid, getuid};
use undying_tether::{LIBRARY, VARIABLE};

use crate::files::as_path;
use crate::request::Exec;
use crate::{contains, seat};

/// In the name of glibc's dynamic linker, which can also be run as a program.
const LINKER: &[u8] = b"ld-linux";
/// The kernel's limits on a script's first line, and on interpreters that are scripts.
const HEAD_BYTES: usize = 256;
const MAX_INTERPRETERS: usize = 4;

type Elf<'a> = ElfStream<AnyEndian, &'a File>;

impl Exec {
    /// Why the program at `path` would run unwatched. `None` if it would not, or cannot be run.
    pub fn obstacle(&self, path: &Path) -> Option<&'static str> {
        let program = binary_behind(path)?;
        let Ok(file) = File::open(&program) else { return Some("cannot be read") };
        let mut elf = Elf::open_stream(&file).ok()?;
        let name = program.file_name()?.as_encoded_bytes();
        // Python's ctypes runs this to find a library.
        if name.starts_with(b"ldconfig") && self.arguments.iter().skip(1).eq([b"-p"]) {
            return None;
        }
        let linker =
            if contains(name, LINKER) { Some(name.to_vec()) } else { linker_of(&elf, &file) };
        match linker {
            None => Some("is statically linked"),
            Some(linker) if !contains(&linker, LINKER) || elf.ehdr.e_machine != EM_X86_64 => {
                Some("is not built for this C library")
            }
            _ if gains_privileges(&file) => Some("gains privileges"),
            _ if self.variable(VARIABLE).is_none() => {
                Some("was started without the job's environment")
            }
            _ if self
                .variable("LD_PRELOAD")
                .is_some_and(|list| contains(list, LIBRARY.as_bytes())) =>
            {
                None
            }
            // A wrapper may preload something else into the rank's program.
            _ if seat::is_open() && needs_mpi(&mut elf).is_some() => None,
            _ => Some("was started without Undying's library in LD_PRELOAD"),
        }
    }

    fn variable(&self, name: &str) -> Option<&[u8]> {
        let values = self.environment.iter().filter_map(|it| it.strip_prefix(name.as_bytes()));
        values.filter_map(|rest| rest.strip_prefix(b"=")).last()
    }
}

/// The program itself, or a script's interpreter.
fn binary_behind(path: &Path) -> Option<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MAX_INTERPRETERS {
        (path.is_file() && rustix::fs::access(&path, Access::EXEC_OK).is_ok()).then_some(())?;
        let mut head = [0; HEAD_BYTES];
        let _ = File::open(&path).and_then(|file| file.read_at(&mut head, 0));
        let Some(line) = head.strip_prefix(b"#!") else { return Some(path) };
        let mut words = line.split(|&byte| byte == 0 || byte.is_ascii_whitespace());
        path = as_path(words.find(|word| !word.is_empty())?).to_owned();
    }
    None
}

fn linker_of(elf: &Elf, file: &File) -> Option<Vec<u8>> {
    let segment = elf.segments().iter().find(|segment| segment.p_type == PT_INTERP)?;
    let mut path = vec![0; segment.p_filesz.min(libc::PATH_MAX as u64) as usize];
    file.read_exact_at(&mut path, segment.p_offset).ok().map(|()| path)
}

/// The dynamic linker then ignores `LD_PRELOAD`.
fn gains_privileges(file: &File) -> bool {
    let Ok(found) = file.metadata() else { return false };
    let has_capabilities =
        || rustix::fs::fgetxattr(file.as_fd(), c"security.capability", &mut [0u8; 0]).is_ok();
    found.mode() & libc::S_ISUID != 0 && found.uid() != getuid().as_raw()
        || found.mode() & libc::S_ISGID != 0 && found.gid() != getgid().as_raw()
        || !getuid().is_root() && has_capabilities()
}

fn needs_mpi(elf: &mut Elf) -> Option<usize> {
    let entries = elf.dynamic().ok()??.into_iter().filter(|entry| entry.d_tag == DT_NEEDED);
    let needed: Vec<usize> = entries.map(|entry| entry.d_val() as usize).collect();
    let (_, names) = elf.dynamic_symbol_table().ok()??;
    needed.into_iter().find(|&at| names.get(at).is_ok_and(|name| name.starts_with("libmpi")))
}
