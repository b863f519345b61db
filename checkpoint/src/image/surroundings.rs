//! What an image does not hold and cannot do without: the processor, the vDSO, and mapped files.

use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use undying_tether::LIBRARY as OUR_LIBRARY;

use super::maps::{self, Mapping};
use super::{Refusal, describe};
use crate::store::checksum;
use crate::x86_64::processor_features;

/// A smaller file that holds no code goes into the image, so that no other host needs to have it.
const SMALL_FILE: u64 = 1 << 20;
/// A larger one is known by its length and time alone.
const LARGE_FILE: u64 = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedFile {
    pub path: OsString,
    length: u64,
    modified: i128,
    /// The inode, and when that last changed. While both are the same, so are the bytes.
    stamp: (u64, i128),
    checksum: Option<u32>,
}

fn nanoseconds(seconds: i64, fraction: i64) -> i128 {
    i128::from(seconds) * 1_000_000_000 + i128::from(fraction)
}

impl MappedFile {
    fn new(path: &Path, found: &Metadata) -> MappedFile {
        MappedFile {
            path: path.into(),
            length: found.len(),
            modified: nanoseconds(found.mtime(), found.mtime_nsec()),
            stamp: (found.ino(), nanoseconds(found.ctime(), found.ctime_nsec())),
            checksum: None,
        }
    }

    fn is_untouched(&self, other: &MappedFile) -> bool {
        (&self.path, self.length, self.stamp) == (&other.path, other.length, other.stamp)
    }

    pub fn is_ours(&self) -> bool {
        Path::new(&self.path).ends_with(OUR_LIBRARY)
    }

    /// Opens the file at `path`, if it is this one.
    pub fn open(&self, path: &Path) -> Result<File, Refusal> {
        let unreadable = |error| format!("it maps {path:?}, which cannot be read: {error}");
        let file = File::open(path).map_err(unreadable)?;
        let now = MappedFile::new(path, &file.metadata().map_err(unreadable)?);
        let is_same = match self.checksum {
            _ if self.is_untouched(&now) => true,
            _ if self.length != now.length => false,
            Some(expected) => checksum(&file).map_err(unreadable)? == expected,
            None => self.modified == now.modified,
        };
        if is_same { Ok(file) } else { Err(format!("it maps {path:?}, which has changed")) }
    }
}

/// The kernel's code in the process.
#[derive(Debug, Serialize, Deserialize)]
pub struct Vdso {
    pub parts: Vec<Range<usize>>,
    checksum: u32,
}

impl Vdso {
    pub fn of(mappings: &[Mapping]) -> Vdso {
        let parts = || mappings.iter().filter(|mapping| mapping.is_vdso());
        Vdso { parts: parts().map(|part| part.range.clone()).collect(), checksum: code_of(parts()) }
    }

    fn shape(&self) -> (u32, Vec<(usize, usize)>) {
        let place = |part: &Range<usize>| (part.start - self.parts[0].start, part.len());
        (self.checksum, self.parts.iter().map(place).collect())
    }
}

fn code_of<'m>(mappings: impl Iterator<Item = &'m Mapping<'m>>) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    for mapping in mappings.filter(|mapping| mapping.allows(b'r') && mapping.allows(b'x')) {
        // SAFETY: it is readable, and neither the vDSO nor our library is ever unloaded.
        crc.update(unsafe { mapping.bytes() });
    }
    crc.finalize()
}

fn is_our_library(mapping: &Mapping) -> bool {
    let name = mapping.name.strip_suffix(b" (deleted)").unwrap_or(mapping.name);
    name.rsplit(|&byte| byte == b'/').next() == Some(OUR_LIBRARY.as_bytes())
}

/// Where this process has our library from.
pub fn our_library(mappings: &[Mapping]) -> Option<PathBuf> {
    mappings.iter().find(|mapping| is_our_library(mapping)).map(|mapping| mapping.path().into())
}

/// Tells one build of our library from another. It is remembered, since a thawed process may have
/// the code under no name.
fn our_build(mappings: &[Mapping]) -> u32 {
    static BUILD: OnceLock<u32> = OnceLock::new();
    *BUILD.get_or_init(|| code_of(mappings.iter().filter(|mapping| is_our_library(mapping))))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Surroundings {
    build: u32,
    features: Vec<String>,
    pub vdso: Vdso,
    /// The image leaves out the pages of these that the process has not changed.
    pub files: Vec<MappedFile>,
}

impl Surroundings {
    /// `known` spares reading the files again. One that is younger than the job may be the job's own.
    pub fn capture(job_started_ns: u64, known: &[MappedFile]) -> Result<Surroundings, Refusal> {
        let text = maps::read().map_err(describe)?;
        let mappings: Vec<_> = maps::parse(&text).collect();
        let executable = fs::read_link("/proc/self/exe").unwrap_or_default();
        let mut files: Vec<MappedFile> = Vec::new();
        for mapping in mappings.iter().filter(|mapping| mapping.inode != 0) {
            let path = mapping.path();
            let found = path.metadata().ok().filter(|found| found.ino() == mapping.inode);
            let is_listed = files.iter().any(|file| file.path == path);
            let Some(found) = found.filter(|_| !is_listed) else { continue };
            if !found.is_file() && path != Path::new("/dev/zero") {
                return Err(format!("it maps the device {path:?}"));
            }
            let mut file = MappedFile::new(path, &found);
            let is_code = mappings.iter().any(|it| it.name == mapping.name && it.allows(b'x'));
            let is_lasting = file.stamp.1 < job_started_ns.into();
            if is_lasting && (is_code || file.length > SMALL_FILE)
                || file.is_ours()
                || path == executable
            {
                let read = || File::open(path).and_then(|file| checksum(&file)).ok();
                file.checksum = match known.iter().find(|known| known.is_untouched(&file)) {
                    Some(known) => known.checksum,
                    None => (is_code || file.length <= LARGE_FILE).then(read).flatten(),
                };
                files.push(file);
            }
        }
        let (build, vdso) = (our_build(&mappings), Vdso::of(&mappings));
        Ok(Surroundings { build, features: processor_features(), vdso, files })
    }

    pub fn index_of(&self, mapping: &Mapping) -> Option<usize> {
        let is_it =
            |file: &MappedFile| file.stamp.0 == mapping.inode && file.path == mapping.path();
        self.files.iter().position(is_it)
    }

    /// Checks the processor and the kernel. `mappings` are those of any process here.
    pub fn check_machine(&self, mappings: &[Mapping]) -> Result<(), Refusal> {
        compare_features(&self.features, &processor_features())?;
        match Vdso::of(mappings).shape() == self.vdso.shape() {
            true => Ok(()),
            false => Err("this host's kernel has another vDSO".into()),
        }
    }

    pub fn check_build(&self, mappings: &[Mapping]) -> Result<(), Refusal> {
        match our_build(mappings) == self.build {
            true => Ok(()),
            false => Err(format!("it holds the {OUR_LIBRARY} of another build of Undying")),
        }
    }
}

/// More features will not do either: libc has sized the room in which it saves registers.
fn compare_features(then: &[String], now: &[String]) -> Result<(), Refusal> {
    for (verb, one, other) in [("lacks", then, now), ("adds", now, then)] {
        let names: Vec<_> = one.iter().filter(|name| !other.contains(name)).cloned().collect();
        if !names.is_empty() {
            return Err(format!("this host's CPU {verb} the features {}", names.join(", ")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_is_refused_by_what_differs() {
        let text = maps::read().unwrap();
        let mappings: Vec<_> = maps::parse(&text).collect();
        let check = |change: fn(&mut Surroundings)| {
            let mut surroundings = Surroundings::capture(0, &[]).unwrap();
            change(&mut surroundings);
            surroundings.check_machine(&mappings).and(surroundings.check_build(&mappings))
        };
        assert_eq!(check(|_| ()), Ok(()));
        let refusal = |change| check(change).unwrap_err();
        assert!(refusal(|it| it.features.push("avx9".into())).ends_with("lacks the features avx9"));
        assert!(refusal(|it| drop(it.features.remove(0))).ends_with("adds the features sse3"));
        assert!(refusal(|it| it.vdso.checksum ^= 1).contains("vDSO"));
        assert!(refusal(|it| it.vdso.parts[0].end += 4096).contains("vDSO"));
        assert!(refusal(|it| it.build ^= 1).contains(OUR_LIBRARY));
    }
}
