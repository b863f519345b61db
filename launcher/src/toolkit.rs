//! The library and headers that the binary carries, unpacked where the dynamic linker can load them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use undying_protocol::launch::Program;

use crate::Error;
use crate::error::During;

const LIBRARY: &str = "libmpi.so.12";
/// The other names under which programs ask for it. Links, so that it is loaded only once.
const ALIASES: [&str; 3] = ["libmpi.so", "libmpich.so.12", "libmpich.so"];

pub struct Bundle {
    /// Differs whenever the contents do.
    pub fingerprint: &'static str,
    pub library: &'static [u8],
    pub headers: &'static [(&'static str, &'static [u8])],
}

#[derive(Clone, Debug)]
pub struct Toolkit {
    root: PathBuf,
}

fn candidates() -> impl Iterator<Item = PathBuf> {
    let variable = |name| std::env::var_os(name).map(PathBuf::from);
    let cache = variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
    let shared = [std::env::temp_dir(), "/tmp".into(), "/var/tmp".into()];
    let private = format!("undying-{}", rustix::process::geteuid().as_raw());
    (cache.map(|cache| cache.join("undying")).into_iter())
        .chain(shared.map(|directory| directory.join(&private)))
        // LD_PRELOAD has no way to quote these.
        .filter(|path| {
            path.is_absolute()
                && !path.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
        })
}

impl Bundle {
    /// Unpacks into the user's cache, unless an earlier run has.
    pub fn install(&self) -> Result<Toolkit, Error> {
        let mut outcome = Err(io::Error::other("no directory is usable"));
        for directory in candidates() {
            outcome = self.install_in(&directory);
            if outcome.is_ok() {
                break;
            }
        }
        outcome.during("unpack the MPI library; set XDG_CACHE_HOME to a writable directory")
    }

    fn install_in(&self, directory: &Path) -> io::Result<Toolkit> {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        // Whoever can write here can run code in this user's jobs.
        let found = fs::symlink_metadata(directory)?;
        if found.uid() != rustix::process::geteuid().as_raw() || found.mode() & 0o022 != 0 {
            return Err(io::Error::other(format!("others can write to {}", directory.display())));
        }
        if rustix::fs::statvfs(directory)?.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other(format!("{} is mounted noexec", directory.display())));
        }
        let toolkit = Toolkit { root: directory.join(self.fingerprint) };
        if !self.is_unpacked(&toolkit) {
            let draft = tempfile::tempdir_in(directory)?;
            self.unpack_into(draft.path())?;
            if !self.is_unpacked(&toolkit) {
                // A cleaner of temporary files may have left half of it.
                let _ = fs::remove_dir_all(&toolkit.root);
                fs::rename(&draft, &toolkit.root)
                    .or_else(|error| self.is_unpacked(&toolkit).then_some(()).ok_or(error))?;
            }
        }
        Ok(toolkit)
    }

    fn is_unpacked(&self, toolkit: &Toolkit) -> bool {
        let has_size = |path: PathBuf, bytes: &[u8]| {
            path.metadata().is_ok_and(|file| file.len() == bytes.len() as u64)
        };
        ALIASES.iter().all(|alias| has_size(toolkit.lib().join(alias), self.library))
            && self.headers.iter().all(|(name, text)| has_size(toolkit.include().join(name), text))
    }

    /// Makes `lib` and `include` in `root`.
    pub fn unpack_into(&self, root: &Path) -> io::Result<Toolkit> {
        let toolkit = Toolkit { root: root.to_owned() };
        fs::create_dir(toolkit.lib())?;
        fs::create_dir(toolkit.include())?;
        fs::write(toolkit.lib().join(LIBRARY), self.library)?;
        ALIASES.iter().try_for_each(|alias| symlink(LIBRARY, toolkit.lib().join(alias)))?;
        self.headers
            .iter()
            .try_for_each(|(name, text)| fs::write(toolkit.include().join(name), text))?;
        Ok(toolkit)
    }
}

impl Toolkit {
    pub fn lib(&self) -> PathBuf {
        self.root.join("lib")
    }

    /// Of one that is in the cache.
    pub(crate) fn fingerprint(&self) -> &OsStr {
        self.root.file_name().unwrap_or_default()
    }

    pub fn library(&self) -> PathBuf {
        self.lib().join(LIBRARY)
    }

    pub fn include(&self) -> PathBuf {
        self.root.join("include")
    }

    /// Makes a program use this library, wherever it was linked to look.
    pub(crate) fn preload_into(&self, program: &mut Program) {
        let extend = |name: &str, ours: PathBuf, ours_first: bool| {
            let theirs =
                program.variable(name, std::env::var_os(name)).filter(|value| !value.is_empty());
            let mut parts: Vec<OsString> = theirs.into_iter().chain([ours.into()]).collect();
            if ours_first {
                parts.reverse();
            }
            (name.into(), parts.join(":".as_ref()))
        };
        // The user's own preloads come first, so that profilers can wrap MPI.
        let variables = [
            extend("LD_PRELOAD", self.library(), false),
            extend("LD_LIBRARY_PATH", self.lib(), true),
        ];
        program.environment.extend(variables);
    }
}
