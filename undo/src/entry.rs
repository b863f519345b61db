//! The store's entries, and where each is kept.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use bincode::Options;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{FileId, Note};

pub(crate) const VERSION: &str = "1\n";

/// What was at a path before the job first touched it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Name {
    pub path: OsString,
    pub before: Before,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Before {
    Absent,
    /// Its [`Original`] is published first.
    File(FileId),
    Directory {
        permissions: u32,
    },
    Link {
        target: OsString,
    },
    /// A socket, pipe or device, which has no contents to restore.
    Special,
}

/// A regular file as the job found it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Original {
    pub length: u64,
    pub permissions: u32,
    pub modified: Duration,
}

/// Bytes that a rank once read from a file older than the job, and that a replay did not find there.
#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub path: OsString,
    pub offset: u64,
    pub length: u64,
    pub checksum: u32,
}

impl Excerpt {
    pub(crate) fn is_in_place(&self) -> bool {
        let mut bytes = vec![0; self.length as usize];
        let read =
            fs::File::open(&self.path).and_then(|file| file.read_exact_at(&mut bytes, self.offset));
        read.is_ok() && crc32fast::hash(&bytes) == self.checksum
    }
}

/// What is noted of a file, for a wrapper that runs again.
#[derive(Clone, Copy)]
pub enum Mark {
    /// It was appended to before `MPI_Init`.
    EarlyAppend,
    /// It is a directory that was made before `MPI_Init`. Its id stands for its path and the rank.
    EarlyDirectory,
    /// A rank had it open for writing at a checkpoint, from its wrapper.
    Redirect,
    /// A rank has written it, so it is not for the wrapper to destroy.
    Result,
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub root: PathBuf,
}

impl Layout {
    pub const FOLDERS: [&str; 5] = ["names", "files", "links", "copies", "drafts"];

    pub fn of(job_dir: &Path, generation: u64) -> Layout {
        Layout { root: Layout::all(job_dir).join(generation.to_string()) }
    }

    /// The directory that holds every generation.
    pub fn all(job_dir: &Path) -> PathBuf {
        job_dir.join("undo")
    }

    pub fn portable(job_dir: &Path) -> PathBuf {
        Layout::all(job_dir).join("portable")
    }

    pub fn load_names(&self) -> io::Result<BTreeMap<PathBuf, Before>> {
        let mut names = BTreeMap::new();
        // A rollback that was cut short as it began the record anew has left no such folder.
        for found in self
            .names()
            .exists()
            .then(|| fs::read_dir(self.names()))
            .transpose()?
            .into_iter()
            .flatten()
        {
            if let Some(Name { path, before }) = load(&found?.path())? {
                names.insert(PathBuf::from(path), before);
            }
        }
        Ok(names)
    }

    pub fn version(&self) -> PathBuf {
        self.root.join("version")
    }

    pub fn spoiled(&self) -> PathBuf {
        self.root.join("spoiled")
    }

    pub fn missed(&self) -> PathBuf {
        self.root.join("missed")
    }

    pub fn children(&self) -> PathBuf {
        self.root.join("children")
    }

    pub fn note(&self, rank: u32, note: Note) -> PathBuf {
        self.root.join(format!("files/{rank}.{note:?}"))
    }

    pub fn mark(&self, id: FileId, mark: Mark) -> PathBuf {
        self.original(id).with_extension(match mark {
            Mark::EarlyAppend => "appended",
            Mark::EarlyDirectory => "made",
            Mark::Redirect => "redirect",
            Mark::Result => "result",
        })
    }

    pub fn tie(&self) -> PathBuf {
        self.root.join("files/tied")
    }

    pub fn disk(&self, id: FileId) -> PathBuf {
        self.original(id).with_extension("disk")
    }

    pub fn names(&self) -> PathBuf {
        self.root.join("names")
    }

    pub fn name(&self, path: &Path) -> PathBuf {
        const FNV_BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const FNV_PRIME: u128 = (1 << 88) + 0x13b;
        let bytes = path.as_os_str().as_bytes().iter();
        let hash =
            bytes.fold(FNV_BASIS, |hash, &byte| (hash ^ u128::from(byte)).wrapping_mul(FNV_PRIME));
        self.names().join(format!("{hash:032x}"))
    }

    pub fn original(&self, id: FileId) -> PathBuf {
        self.root.join(format!("files/{id}"))
    }

    pub fn link(&self, id: FileId) -> PathBuf {
        self.root.join(format!("links/{id}"))
    }

    pub fn copy(&self, id: FileId) -> PathBuf {
        self.root.join(format!("copies/{id}"))
    }

    pub fn draft(&self, unique: u64) -> PathBuf {
        self.root.join(format!("drafts/{unique:016x}"))
    }
}

fn encoding() -> impl Options {
    bincode::DefaultOptions::new().with_limit(1 << 16)
}

pub(crate) fn encode(entry: &impl Serialize) -> io::Result<Vec<u8>> {
    encoding().serialize(entry).map_err(io::Error::other)
}

pub(crate) fn load<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Ok(bytes) => encoding().deserialize(&bytes).map(Some).map_err(io::Error::other),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}
