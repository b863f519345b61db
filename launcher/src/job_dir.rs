//! The job directory, which holds the earlier contents of the files that the job changes.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::FlockOperation;
use rustix::io::Errno;

use crate::Error;
use crate::error::During;

const DEFAULT_PARENT: &str = ".undying";

pub struct JobDir {
    pub path: PathBuf,
    named: bool,
    _lock: File,
}

fn create(path: &Path) -> io::Result<PathBuf> {
    let create = || DirBuilder::new().recursive(true).mode(0o700).create(path);
    // Another job that ends just now may remove the parent.
    create().or_else(|_| create())?;
    fs::canonicalize(path)
}

impl JobDir {
    /// Where the working directory is read-only, an unnamed one goes in `scratch`.
    pub fn open(named: Option<&Path>, id: &str, scratch: &Path) -> Result<JobDir, Error> {
        let path = match named {
            Some(path) => create(path).during(format!("make the job directory {path:?}"))?,
            None => create(&Path::new(DEFAULT_PARENT).join(id))
                .or_else(|_| create(&scratch.join(format!("undying-job-{id}"))))
                .during("make a job directory; name one with --job-dir")?,
        };
        let lock = File::open(&path).during(format!("open {path:?}"))?;
        if rustix::fs::flock(&lock, FlockOperation::NonBlockingLockExclusive)
            == Err(Errno::WOULDBLOCK)
        {
            return Err(Error::JobDirBusy(path));
        }
        undying_undo::begin(&path).during(format!("write to {path:?}"))?;
        Ok(JobDir { path, named: named.is_some(), _lock: lock })
    }
}

impl Drop for JobDir {
    /// Files that a rollback displaced are the user's, and keep the directory alive.
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path.join("undo"));
        if !self.named && fs::remove_dir(&self.path).is_ok() {
            let _ = self
                .path
                .parent()
                .filter(|parent| parent.ends_with(DEFAULT_PARENT))
                .map(fs::remove_dir);
        }
    }
}
