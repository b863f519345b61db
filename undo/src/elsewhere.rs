//! Finishing a rollback on another host, which has disks that the launcher cannot see.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::rollback::{about, move_tree, place_in};
use crate::{Error, Facts, FileId, refresh};

/// What a rollback left at a path that the job had touched.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restored {
    pub(crate) path: OsString,
    /// A file's length and time, or `None` for nothing at all.
    pub(crate) file: Option<(u64, Duration)>,
    /// The top directory of the disk that the job removed the file from.
    pub(crate) removed_from: Option<FileId>,
}

/// Moves what the job has made on this host's own disks into `displaced`, and says whether there
/// was any. An older file that it has changed or removed there cannot be put back. `began` is the job's start.
pub fn roll_back_here(
    restored: &[Restored],
    began: Duration,
    displaced: &Path,
) -> Result<bool, Error> {
    let mut has_moved = false;
    for Restored { path, file, removed_from } in restored {
        let path = PathBuf::from(path);
        path.parent().into_iter().for_each(refresh);
        let Some(found) = Facts::at(&path).ok().flatten() else {
            let mut folders = path.ancestors().filter_map(|folder| Facts::at(folder).ok()?);
            if folders.any(|folder| Some(folder.id) == *removed_from) {
                return Err(Error::Local(path));
            }
            continue;
        };
        // The same name may stand for another file on each host.
        let is_touched = |facts: &Facts| facts.changed >= began;
        match file {
            None if is_touched(&found) => {
                let place = place_in(displaced, &path).map_err(about(&path))?;
                move_tree(&path, &place, &|_| true).map_err(about(&path))?;
                has_moved = true;
            }
            Some(expected) if found.is_regular() => {
                let now = File::open(&path).and_then(|file| Facts::fresh(file.as_fd()));
                if now.is_ok_and(|now| is_touched(&now) && (now.length, now.modified) != *expected)
                {
                    return Err(Error::Local(path));
                }
            }
            _ => {}
        }
    }
    Ok(has_moved)
}
