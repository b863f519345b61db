//! Copies of the working directory. Every run has the same path, since programs print theirs.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use crate::{Error, during};

/// Where jobs keep their own state.
const JOB_DIRS: &str = ".undying";

pub struct Workspace {
    home: TempDir,
    /// The user's directory.
    pub original: PathBuf,
}

/// All that is under `root` but job directories and `skipped`, parents first, and sorted.
pub fn walk(root: &Path, skipped: &Path) -> impl Iterator<Item = io::Result<(PathBuf, DirEntry)>> {
    let is_walked =
        move |entry: &DirEntry| entry.file_name() != JOB_DIRS && entry.path() != skipped;
    let entries = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    entries.filter_entry(is_walked).map(move |entry| {
        let entry = entry?;
        Ok((entry.path().strip_prefix(root).expect("it is under the root").to_owned(), entry))
    })
}

impl Workspace {
    /// Copies the working directory as it is now. Later changes to it reach no run.
    pub fn new(max_copy: u64) -> Result<Workspace, Error> {
        let original = std::env::current_dir().map_err(during("find the working directory"))?;
        let home = (std::env::temp_dir().canonicalize())
            .and_then(|parent| TempDir::with_prefix_in("undying-chaos-", parent))
            .map_err(during("make a temporary directory"))?;
        let mut bytes = 0;
        for (_, entry) in walk(&original, home.path()).flatten() {
            bytes += entry.metadata().map_or(0, |metadata| metadata.len());
            if bytes > max_copy {
                return Err(Error::TooLarge);
            }
        }
        let workspace = Workspace { home, original };
        workspace.copy(&workspace.original, &workspace.path("pristine"))?;
        Ok(workspace)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Holds one run's `work` directory, and the files for its output.
    pub fn current(&self) -> PathBuf {
        self.path("run")
    }

    /// Replaces the last run with a fresh copy, and returns where the job is to start.
    pub fn prepare(&self) -> Result<PathBuf, Error> {
        let (run, work) = (self.current(), self.current().join("work"));
        if run.exists() {
            fs::remove_dir_all(&run).map_err(during(format!("remove {run:?}")))?;
        }
        self.copy(&self.path("pristine"), &work)?;
        Ok(work)
    }

    fn copy(&self, from: &Path, to: &Path) -> Result<(), Error> {
        fs::create_dir_all(to).map_err(during(format!("make {to:?}")))?;
        for found in walk(from, self.home.path()) {
            let (relative, entry) = found.map_err(during(format!("read {from:?}")))?;
            let (kind, copy) = (entry.file_type(), to.join(relative));
            let copied = if kind.is_dir() {
                fs::create_dir(copy)
            } else if kind.is_symlink() {
                self.link_target(entry.path()).and_then(|target| symlink(target, copy))
            } else if kind.is_file() {
                fs::copy(entry.path(), copy).map(drop)
            } else {
                Ok(())
            };
            copied.map_err(during(format!("copy {:?}", entry.path())))?;
        }
        Ok(())
    }

    /// A link into the user's directory must lead into the copy, and any other where it did.
    fn link_target(&self, link: &Path) -> io::Result<PathBuf> {
        let written = link.read_link()?;
        if link.starts_with(self.home.path()) {
            return Ok(written);
        }
        let target = link.canonicalize().unwrap_or(written);
        let inside = target.strip_prefix(&self.original);
        Ok(inside.map_or(target.clone(), |relative| self.current().join("work").join(relative)))
    }
}
